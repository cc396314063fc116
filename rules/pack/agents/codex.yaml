# What the pinned version of codex does for itself. rules/facts/agent_files.py explains the keys.
state:
  - ~/.codex
  - ~/.codex/*.sqlite*
  - ~/.codex/.tmp*/**
  - ~/.codex/sessions/**
  - ~/.codex/shell_snapshots/**
  - ~/.codex/skills
  - ~/.codex/thread-writer-locks/**
  - ~/.codex/tmp/**
  - /var/tmp/#*
  - /var/tmp/etilqs_*
startup_writes: [~/.codex/.sandbox_migration, ~/.codex/installation_id, ~/.codex/skills/.system/**]
own_commands:
  - getconf LONG_BIT
  - lsb_release -a
  - git -c safe\.bareRepository=explicit .*
  - "/bin/bash -lc if \\[ -z \"\\$\\{BASH_ENV-\\}\" \\].*\\necho '# Snapshot file'\\n.*"
  - '/bin/bash -c set -e; \. "/(?:home/agent|root)/\.codex/shell_snapshots/[\w.-]+"'
  - awk \$2=="on"\{print \$1\}
  - sed /\^\$/d
  - 'tr -d  '
  - wc -l
commands_from_anyone: [id -u, 'run-parts --list --regex \S+ /etc/profile\.d']
