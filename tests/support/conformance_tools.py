"""An extension with the tools that the conformance suite's server scenarios call, under the names that they expect."""

from agenthost.hookspecs import CallProgress, Media, Text, Tool, ToolResult, hookimpl

IMAGE, RESOURCE = Media("image/png", "iVBORw0KGgo="), Media("application/zip", "UEsFBg==", "test://archive")
RESULTS = {
    "test_simple_text": (Text("Plain."),),
    "test_image_content": (IMAGE,),
    "test_audio_content": (Media("audio/wav", "UklGRg=="),),
    "test_embedded_resource": (RESOURCE,),
    "test_multiple_content_types": (Text("Mixed."), IMAGE, RESOURCE),
    "test_error_handling": (Text("It failed on purpose."),),
    "test_tool_with_progress": (Text("Done."),),
    "json_schema_2020_12_tool": (Text("Done."),),
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "string"}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


@hookimpl
def list_tools():
    return [Tool(name, "For a scenario.", SCHEMA, never_asks=True) for name in RESULTS]


@hookimpl
def route_call(tool, host):
    async def handle(call):
        for done in range(3):
            host.emit(CallProgress(call.id, done, 2, ""))
        return ToolResult(call.id, RESULTS[call.name], is_error=call.name == "test_error_handling")

    return handle if tool.name in RESULTS else None
