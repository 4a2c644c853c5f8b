name: agenthost
description: Install agenthost and an agent's locked plugins, then test the agent or run it.

inputs:
  command:
    description: Either `test` or `run`.
    default: test
  config:
    description: The agent.toml to use and trust.
    default: agent.toml
  prompt:
    description: For `run`, the prompt. It may invoke a command, as `/NAME ARGUMENTS`.
    default: ""
  input:
    description: For `run`, text that follows the prompt, such as the body of a pull request.
    default: ""
  args:
    description: Further arguments of the command, one on each line.
    default: ""
  extras:
    description: The extras of agenthost to install, with commas between them.
    default: ""
  extensions:
    description: Python packages to install beside agenthost, one requirement on each line.
    default: ""
  setup-sandbox:
    description: Whether to install bubblewrap on Linux, and to let it make user namespaces.
    default: "true"

outputs:
  answer:
    description: What the command printed on standard output. For `run`, that is the answer.
    value: ${{ steps.agent.outputs.answer }}

# Inputs reach the scripts only as variables. One that was pasted into a script would run as code.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - id: install
      name: Install agenthost
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
        EXTENSIONS: ${{ inputs.extensions }}
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/agenthost.XXXXXX")
        "$PYTHON" -I -m venv "$folder/venv"
        packages=("$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}")
        while read -r line; do
          if [ -n "$line" ]; then packages+=("$line"); fi
        done <<<"${EXTENSIONS//$'\r'/}"
        "$folder/venv/bin/pip" install --quiet -- "${packages[@]}"
        # Only the command goes on PATH, so that the job keeps its own Python.
        mkdir "$folder/bin"
        ln -s "$folder/venv/bin/agenthost" "$folder/bin/"
        echo "$folder/bin" >>"$GITHUB_PATH"

    - id: sandbox
      name: Enable the sandbox
      if: runner.os == 'Linux' && inputs.setup-sandbox == 'true'
      shell: bash
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        works() { bwrap --unshare-all --ro-bind / / --proc /proc true; }
        if ! command -v bwrap >/dev/null; then
          as_root apt-get update -qq || true
          as_root apt-get install -qq --yes bubblewrap || true
        fi
        # Ubuntu 24.04 gives user namespaces only to programs whose AppArmor profile asks for them.
        # This adds such a profile for bubblewrap alone, until the next boot.
        if ! works 2>/dev/null && [ "$(sysctl -n kernel.apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]; then
          printf '%s\n' 'abi <abi/4.0>,' 'profile bwrap /usr/bin/bwrap flags=(unconfined) {' '  userns,' '}' |
            as_root apparmor_parser --replace || true
        fi
        works || echo "::warning::bubblewrap does not work on this runner. See docs/reference/sandbox.md of agenthost."

    - id: agent
      name: Sync the plugins, and test or run the agent
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        CONFIG: ${{ inputs.config }}
        PROMPT: ${{ inputs.prompt }}
        INPUT: ${{ inputs.input }}
        ARGS: ${{ inputs.args }}
      run: |
        case "$COMMAND" in
          run) words=(run --locked) ;;
          test) words=(test) ;;
          *) echo "::error::The input 'command' should be 'test' or 'run'."; exit 2 ;;
        esac
        if [ "$COMMAND" = test ] && [ -n "$PROMPT$INPUT" ]; then
          echo "::error::The inputs 'prompt' and 'input' need 'command: run'."
          exit 2
        fi
        words+=(--config "$CONFIG")
        while read -r line; do
          if [ -n "$line" ]; then words+=("$line"); fi
        done <<<"${ARGS//$'\r'/}"
        if [ -n "$PROMPT" ]; then words+=(-- "$PROMPT"); fi

        # Nothing that a model or a plugin prints may pass for a workflow command, or end the output early.
        marker=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        answer=$(mktemp "$RUNNER_TEMP/answer.XXXXXX")
        exec 2>&1
        echo "::stop-commands::$marker"
        trap 'printf "\n::%s::\n" "$marker"' EXIT
        agenthost sync --locked --config "$CONFIG"
        status=0
        printf '%s' "$INPUT" >"$answer.input"
        agenthost "${words[@]}" <"$answer.input" | tee "$answer" || status=$?
        printf 'answer<<%s\n%s\n%s\n' "$marker" "$(cat "$answer")" "$marker" >>"$GITHUB_OUTPUT"
        exit "$status"
