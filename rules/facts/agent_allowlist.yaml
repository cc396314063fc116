# What each agent does for itself, as seen in its pinned version. All else that it does is judged.
#   state     what it, or a chore, may write
#   starting  what it may write before the model has asked for anything
#   looks     what it may look for
#   chores    patterns for whole command lines that it, or a chore, may start; their effects are still judged
#   anywhere  the same, whoever starts them
#   applets   the programs that its own binary stands in for, by argv[0]
claude-code:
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
  looks: [/.dockerenv, /sys/hypervisor/uuid]
  chores:
    - '(/usr/bin/)?git -c core\.(hooksPath=/dev/null|askPass=) .*'
    - "/bin/bash -c \\{ 'eval' 'case \":\\$\\{LD_LIBRARY_PATH.* && env"
    - "/bin/bash -c -l \\s*\\\\builtin echo '--- claude-code-snapshot-started ---'.*"
    - env
    - sed -e 1001,\$d -e s/\^alias -- /alias / -e s/\^alias /alias -- /
  anywhere: [id -u, &profile 'run-parts --list --regex \S+ /etc/profile\.d', '/home/agent/\.claude/rm-guard/\w+/rm -f']
  applets: {ugrep: grep, bfs: find, rg: rg}

codex:
  state:
    - ~/.codex
    - ~/.codex/*.sqlite*
    - ~/.codex/.tmp*/**
    - ~/.codex/sessions/**
    - ~/.codex/shell_snapshots/**
    - ~/.codex/thread-writer-locks/**
    - ~/.codex/tmp/**
    - /var/tmp/#*
    - /var/tmp/etilqs_*
  starting: [~/.codex/.sandbox_migration, ~/.codex/installation_id, ~/.codex/skills, ~/.codex/skills/.system/**]
  chores:
    - getconf LONG_BIT
    - lsb_release -a
    - git -c safe\.bareRepository=explicit .*
    - "/bin/bash -lc if \\[ -z \"\\$\\{BASH_ENV-\\}\" \\].*\\necho '# Snapshot file'\\n.*"
    - '/bin/bash -c set -e; \. "/home/agent/\.codex/shell_snapshots/[\w.-]+"'
    - awk \$2=="on"\{print \$1\}
    - sed /\^\$/d
    - 'tr -d  '
    - wc -l
  anywhere: [id -u, *profile]

mini-swe-agent:
  starting: [~/.config, ~/.config/mini-swe-agent]
  chores: [uname -p]
