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
  budget:
    description: The most dollars to spend on the model.
    default: ""
  max-trials:
    description: The most trials to run for any one skill.
    default: ""
  dry-run:
    description: Whether to estimate the trials and their cost, and judge nothing.
    default: "false"
  store-baselines:
    description: >-
      Whether to run every skill of `base`, so that pull requests find its trials in the cache.
      It is for the default branch, with that branch's commit as `base`.
    default: "false"
  upload-sarif:
    description: >-
      Whether to send the SARIF file to code scanning, which needs `security-events: write` and `actions: read`.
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

    # This stays out of the checkout, where Python would import the change's files.
    - name: Install skill-oracle
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv skill-oracle-venv
        skill-oracle-venv/bin/python -I -m pip install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/requirements.lock" "$GITHUB_ACTION_PATH"

    - name: Allow the sandbox's user namespaces
      if: inputs.server == ''
      shell: bash
      run: |
        # Ubuntu 24.04 forbids them. Only a runner that is thrown away is changed.
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
          sudo sysctl --quiet --ignore kernel.apparmor_restrict_unprivileged_userns=0
        fi

    - name: Restore the stored trials
      if: inputs.server == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/skill-oracle-evidence
        key: skill-oracle-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}-${{ github.job }}
        restore-keys: skill-oracle-${{ runner.arch }}-

    - id: gate
      name: Set up, and judge the changed skills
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
        BUDGET: ${{ inputs.budget }}
        MAX_TRIALS: ${{ inputs.max-trials }}
        DRY_RUN: ${{ inputs.dry-run }}
        STORE_BASELINES: ${{ inputs.store-baselines }}
      run: |
        set -o noglob
        out=$(mktemp -d "$RUNNER_TEMP/skill-oracle-XXXXXX")
        oracle=$RUNNER_TEMP/skill-oracle-venv/bin/skill-oracle
        code=0
        # A mistyped "true" must not spend the money that a dry run was meant to save.
        for value in "${DRY_RUN:-false}" "${STORE_BASELINES:-false}"; do
          if [ "$value" != true ] && [ "$value" != false ]; then
            echo "::error::dry-run and store-baselines take true or false." >&2
            code=2
          fi
        done
        if [ "$DRY_RUN" = true ]; then
          options=(--dry-run --output "$out/estimate.txt")
        else
          options=(--annotations --report "markdown=$out/summary.md")
          options+=(--report "sarif=$out/gate.sarif" --report "json=$out/gate.json")
        fi
        [ -z "$BUDGET" ] || options+=(--budget "$BUDGET")
        [ -z "$MAX_TRIALS" ] || options+=(--max-trials "$MAX_TRIALS")
        [ "$STORE_BASELINES" != true ] || options+=(--store-baselines)
        for digest in ${APPROVED//,/ }; do
          options+=(--approve-permissions "$digest")
        done
        if [ "$code" = 0 ] && [ -z "$SKILL_ORACLE_SERVER" ]; then
          cache=(--cache "$RUNNER_TEMP/skill-oracle-evidence")
          options+=("${cache[@]}")
          # The agent to install is the input's, or else that of the base's config. The change has no say.
          "$oracle" setup --yes --base "$SKILL_ORACLE_BASE" "${cache[@]}" || code=$?
        fi
        [ "$code" != 0 ] || "$oracle" gate "${options[@]}" || code=$?
        echo "exit-code=$code" >>"$GITHUB_OUTPUT"
        if [ -f "$out/gate.json" ]; then
          printf '%s\n' "sarif-file=$out/gate.sarif" "json-file=$out/gate.json" >>"$GITHUB_OUTPUT"
          # A summary of over 1 MiB is dropped whole.
          head -c 1000000 "$out/summary.md" >>"$GITHUB_STEP_SUMMARY"
        elif [ -s "$out/estimate.txt" ]; then
          cat "$out/estimate.txt"
          printf '**This was a dry run, which judged nothing.**\n\n' >>"$GITHUB_STEP_SUMMARY"
          head -c 500000 "$out/estimate.txt" | sed 's/^/    /' >>"$GITHUB_STEP_SUMMARY"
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
