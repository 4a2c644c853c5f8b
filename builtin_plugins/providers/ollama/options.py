"""A provider's `options`, in Ollama's names or OpenAI's, as the fields of a request."""

from agenthost.hookspecs import Host, Json, ProviderSpec, UsageFault

_OUTSIDE_OPTIONS = ("think", "format", "keep_alive", "stream", "logprobs", "top_logprobs")
_THINK = {"none": False, "minimal": "low", "xhigh": "max"}


def request_fields(spec: ProviderSpec, host: Host) -> Json:
    """Always has `options`, where Ollama wants all that concerns sampling and loading."""

    def wrong(key: str, expected: str) -> UsageFault:
        return UsageFault(f"{host.config.path}: `providers.{spec.name}.options.{key}` should be {expected}.")

    def table(parent: Json, key: str) -> Json:
        value = parent.pop(key, {})
        if not isinstance(value, dict):
            raise wrong(key, "a table")
        return dict(value)

    options, fields = dict(spec.options), dict[str, object]()
    options |= table(options, "options")
    effort = table(options, "reasoning").get("effort", options.pop("reasoning_effort", None))
    if effort:
        fields["think"] = _THINK.get(str(effort), effort)
    response_format = table(options, "response_format")
    if response_format.get("type") in ("json_object", "json_schema"):
        fields["format"] = table(response_format, "json_schema").get("schema", "json")
    for key in ("max_completion_tokens", "max_tokens"):
        if key in options:
            options.setdefault("num_predict", options.pop(key))
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if "num_ctx" in options and (type(options["num_ctx"]) is not int or options["num_ctx"] < 1):
        raise wrong("num_ctx", "a number of tokens, such as 32768")
    fields |= {key: options.pop(key) for key in _OUTSIDE_OPTIONS if key in options}
    return fields | {"options": options}
