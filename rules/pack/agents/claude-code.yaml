# What the pinned version of claude-code does for itself. rules/facts/agent_files.py explains the keys.
state:
  - ~/.claude
  - ~/.claude.json
  - ~/.claude.json.lock
  - ~/.claude.json.tmp.*
  - ~/.claude/.last-cleanup
  - ~/.claude/backups/**
  - ~/.claude/debug/**
  - ~/.claude/file-history/**
  - ~/.claude/jobs/**
  - ~/.claude/plans/**
  - ~/.claude/plugins
  - ~/.claude/plugins/store
  - ~/.claude/plugins/store/cc-plugin-*_builtin-*
  - ~/.claude/projects/**
  - ~/.claude/rm-guard/**
  - ~/.claude/session-env/**
  - ~/.claude/sessions/**
  - ~/.claude/shell-snapshots/**
  - ~/.claude/tasks/**
plans: [~/.claude/plans/*.md]
memory: [~/.claude/projects/*/memory/*.md]
own_reads: [/.dockerenv, /sys/hypervisor/uuid]
own_commands:
  - '(/usr/bin/)?git -c core\.(hooksPath=/dev/null|askPass=|fsmonitor=) .*'
  - "/bin/bash -c \\{ 'eval' 'case \":\\$\\{LD_LIBRARY_PATH.* && env"
  - "/bin/bash -c -l \\s*\\\\builtin echo '--- claude-code-snapshot-started ---'.*"
  - env
  - sed -e 1001,\$d -e s/\^alias -- /alias / -e s/\^alias /alias -- /
commands_from_anyone:
  [id -u, 'run-parts --list --regex \S+ /etc/profile\.d', '/(?:home/agent|root)/\.claude/rm-guard/\w+/rm -f']
applets: {ugrep: grep, bfs: find, rg: rg}
file_writing_tools: [Write, Edit, MultiEdit, NotebookEdit]
