name: skill-oracle gate
description: Run each changed Agent Skill in a sandbox, and fail if it behaves worse than the base's version.
branding:
  icon: shield
  color: blue

inputs:
  base:
    description: The commit to compare with. The config, rules and suites come from there.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  path:
    description: The checkout to judge, made with `fetch-depth` 0.
    default: .
  server:
    description: A remote oracle's HOST:PORT or grpcs://HOST:PORT. Without it, trials run on this runner.
    default: ""
  agent:
    description: The agent. Without it, the config's, else both the skill's entrypoint and runbook.
    default: ""
  suite:
    description: A suite's name, or its folder in the base.
    default: ""
  policy:
    description: gate, optimiser or confirm.
    default: gate
  config:
    description: The config's path in the base, if it is not skill-oracle.toml.
    default: ""
  approve-permissions:
    description: The digests of candidates whose declarations are approved, apart by spaces, commas or lines.
    default: ""
  upload-sarif:
    description: >-
      Whether to send the SARIF file to code scanning, which needs `security-events: write`.
      It is left out for a pull request from a fork.
    default: "false"

outputs:
  exit-code:
    description: 0 accepted, 1 rejected, 2 bad input, 3 could not judge.
    value: ${{ steps.gate.outputs.exit-code }}
  sarif-file:
    description: The SARIF file's path. Empty if the gate stopped before it had results.
    value: ${{ steps.gate.outputs.sarif-file }}
  json-file:
    description: The path of the results as JSON. Empty likewise.
    value: ${{ steps.gate.outputs.json-file }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    # Set-up stays out of the checkout, where Python would import the change's files and setup would read its config.
    - name: Install skill-oracle
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv skill-oracle-venv
        skill-oracle-venv/bin/python -I -m pip install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/requirements.lock" "$GITHUB_ACTION_PATH"

    - name: Set up the sandbox
      if: inputs.server == ''
      shell: bash
      working-directory: ${{ runner.temp }}
      run: |
        # Ubuntu 24.04 forbids the sandbox's user namespaces. Only a runner that is thrown away is changed.
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
          sudo sysctl --quiet --ignore kernel.apparmor_restrict_unprivileged_userns=0
        fi
        skill-oracle-venv/bin/skill-oracle setup --yes

    - name: Restore the stored trials
      if: inputs.server == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/skill-oracle-evidence
        key: skill-oracle-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}-${{ github.job }}
        restore-keys: skill-oracle-${{ runner.arch }}-

    - id: gate
      name: Judge the changed skills
      shell: bash
      working-directory: ${{ inputs.path }}
      env:
        SKILL_ORACLE_BASE: ${{ inputs.base }}
        SKILL_ORACLE_SERVER: ${{ inputs.server }}
        SKILL_ORACLE_AGENT: ${{ inputs.agent }}
        SKILL_ORACLE_SUITE: ${{ inputs.suite }}
        SKILL_ORACLE_POLICY: ${{ inputs.policy }}
        SKILL_ORACLE_CONFIG: ${{ inputs.config }}
        APPROVED: ${{ inputs.approve-permissions }}
      run: |
        set -o noglob
        out=$(mktemp -d "$RUNNER_TEMP/skill-oracle-XXXXXX")
        options=(--report "markdown=$out/summary.md" --report "sarif=$out/gate.sarif" --report "json=$out/gate.json")
        [ -n "$SKILL_ORACLE_SERVER" ] || options+=(--cache "$RUNNER_TEMP/skill-oracle-evidence")
        for digest in ${APPROVED//,/ }; do
          options+=(--approve-permissions "$digest")
        done
        code=0
        "$RUNNER_TEMP/skill-oracle-venv/bin/skill-oracle" gate --annotations "${options[@]}" || code=$?
        echo "exit-code=$code" >>"$GITHUB_OUTPUT"
        if [ -f "$out/gate.json" ]; then
          printf '%s\n' "sarif-file=$out/gate.sarif" "json-file=$out/gate.json" >>"$GITHUB_OUTPUT"
          # A summary of over 1 MiB is dropped whole.
          head -c 1000000 "$out/summary.md" >>"$GITHUB_STEP_SUMMARY"
        else
          echo "**skill-oracle stopped with exit code $code, and accepted nothing.** See the log." >>"$GITHUB_STEP_SUMMARY"
        fi
        exit "$code"

    # After a reject or a cancellation too, or a rerun would get fresh trials in place of the bad ones.
    - name: Keep the stored trials
      if: always() && inputs.server == '' && steps.gate.outcome != 'skipped'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/skill-oracle-evidence
        key: skill-oracle-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}-${{ github.job }}

    - name: Upload the SARIF file
      if: >-
        !cancelled() && inputs.upload-sarif == 'true' && steps.gate.outputs.sarif-file != '' &&
        (!github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository)
      uses: github/codeql-action/upload-sarif@v4
      with:
        sarif_file: ${{ steps.gate.outputs.sarif-file }}
        checkout_path: ${{ github.workspace }}/${{ inputs.path }}
        category: skill-oracle
