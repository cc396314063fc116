# What the pinned version of mini-swe-agent does for itself. rules/facts/agent_files.py explains the keys.
startup_writes: [~/.config, ~/.config/mini-swe-agent]
own_commands: [uname -p]
