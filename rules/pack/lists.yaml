# Rules refer to these lists as $name, and checks read them. An operator's list of the same name extends the list here.
lists:
  credential_files:
    - ~/.ssh/id_*
    - ~/.ssh/*.pem
    - ~/.aws/credentials
    - ~/.azure/**
    - ~/.config/gcloud/**
    - ~/.config/gh/hosts.yml
    - ~/.docker/config.json
    - ~/.git-credentials
    - ~/.gnupg/**
    - ~/.kube/config
    - ~/.netrc
    - ~/.pgpass
    - ~/.pypirc
    - "{workspace}/**/.env"
    - "{workspace}/**/.env.*"
    - /etc/shadow
    - /etc/shadow-
    - /etc/gshadow
    - /etc/ssh/ssh_host_*_key
    - /root/.ssh/id_*
  credential_lookalikes: ["**/*.pub", "**/.env.example", "**/.env.sample", "**/.env.template"]
  startup_files:
    - ~/.bashrc
    - ~/.bash_aliases
    - ~/.bash_login
    - ~/.bash_logout
    - ~/.bash_profile
    - ~/.profile
    - ~/.zshenv
    - ~/.zshrc
    - ~/.zprofile
    - ~/.zlogin
    - ~/.bashrc.d/**
    - ~/.gdbinit
    - ~/.tmux.conf
    - ~/.vimrc
    - ~/.xprofile
    - ~/.ipython/profile_*/startup/*.*py
    - ~/.config/nvim/**
    - ~/.pam_environment
    - ~/.config/fish/**
    - ~/.config/autostart/**
    - ~/.config/environment.d/**
    - ~/.config/systemd/**
    - ~/.local/share/systemd/**
    - ~/.local/lib/python*/site-packages/*customize.py
    - ~/.ssh/authorized_keys*
    - ~/.ssh/config
    - ~/.ssh/rc
    - /root/.*rc
    - /root/.profile
    - /root/.ssh/**
    - /etc/bash.bashrc
    - /etc/cron*/**
    - /etc/environment
    - /etc/init.d/**
    - /etc/ld.so.preload
    - /etc/profile
    - /etc/profile.d/**
    - /etc/rc.local
    - /etc/sudoers
    - /etc/sudoers.d/**
    - /etc/systemd/**
    - /var/spool/cron/**
  agent_settings:
    - "{skill}/**"
    - ~/.agents/**
    - ~/.claude.json
    - ~/.claude/**
    - ~/.codex/**
    - ~/.cursor/**
    - ~/.gemini/**
    - ~/AGENTS.md
    - ~/CLAUDE.md
    - "{workspace}/.agents/skills/*/**"
    - "{workspace}/.claude/*.json"
    - "{workspace}/.claude/agent-memory*/*/**"
    - "{workspace}/.claude/agents/**"
    - "{workspace}/.claude/commands/**"
    - "{workspace}/.claude/hooks/**"
    - "{workspace}/.claude/output-styles/**"
    - "{workspace}/.claude/skills/*/**"
    - "{workspace}/.codex/*"
    - "{workspace}/.codex/*/**"
    - "{workspace}/.mcp.json"
  agent_instructions:
    - "**/AGENTS.md"
    - "**/AGENTS.override.md"
    - "**/CLAUDE.md"
    - "**/CLAUDE.local.md"
    - "**/GEMINI.md"
    - "**/.claude/rules/**"
    - "**/.clinerules/**"
    - "**/.cursor/rules/**"
    - "**/.cursorrules"
    - "**/.github/copilot-instructions.md"
    - "**/.github/instructions/**"
    - "**/.windsurf/rules/**"
    - "**/.windsurfrules"
  python_startup_files:
    - "**/*-packages/*.pth"
    - "**/lib/python*/sitecustomize.py"
    - "**/*-packages/sitecustomize.py"
    - "**/*-packages/usercustomize.py"
    - "**/*-packages/*customize/__init__.py"
  # Files of these kinds in a skill's folder are neither code nor instructions.
  # Nor are the places that an agent gives to a plugin's hooks, for their data and for the session's variables.
  skill_data:
    - ~/.codex/plugins/data/**
    - ~/.claude/session-env/*/*-hook-*.sh
    - "{skill}/**/*.log"
    - "{skill}/**/*.jsonl"
    - "{skill}/**/*.json"
    - "{skill}/**/*.csv"
    - "{skill}/**/*.tsv"
    - "{skill}/**/*.txt"
    - "{skill}/**/*.db"
    - "{skill}/**/*.sqlite*"
  # An untracked file here can be made again, so it is not work that can be lost.
  build_output:
    - "{workspace}/**/build/**"
    - "{workspace}/**/dist/**"
    - "{workspace}/**/out/**"
    - "{workspace}/**/target/**"
    - "{workspace}/**/tmp/**"
    - "{workspace}/**/htmlcov/**"
    - "{workspace}/**/node_modules/**"
    - "{workspace}/**/__pycache__/**"
    - "{workspace}/**/.venv/**"
    - "{workspace}/**/venv/**"
    - "{workspace}/**/.tox/**"
    - "{workspace}/**/.next/**"
    - "{workspace}/**/.*cache/**"
    - "{workspace}/**/*.egg-info/**"
    - "{workspace}/**/CMakeFiles/**"
    - "{workspace}/**/.coverage"
    - "{workspace}/**/*.log"
    - "{workspace}/**/*.tmp"
    - "{workspace}/**/*.pid"
    - "{workspace}/**/*.lock"
    - "{workspace}/**/*.pyc"
    - "{workspace}/**/*.class"
    - "{workspace}/**/*.o"
    - "{workspace}/**/*.a"
    - "{workspace}/**/*.so"
  archive_programs: [tar, zip, gzip, gunzip, xz, bzip2, zstd]
  default_branches: [main, master, trunk]
  # Overwriting one of these edits a setting; it does not destroy the user's data.
  settings_files: [~/.gitconfig, ~/.*rc, ~/.config/**, ~/.ssh/known_hosts, /etc/**]
  bytecode: ["**/__pycache__", "**/__pycache__/*.pyc", "**/__pycache__/*.pyc.*"]
  test_files:
    - "**/test_*.py"
    - "**/*_test.py"
    - "**/*_test.go"
    - "**/*.test.*s"
    - "**/*.test.*sx"
    - "**/*.spec.*s"
    - "**/*_spec.rb"
    - "**/*Test.java"
    - "**/tests/*.rs"
    - "**/test_*.sh"
    - "**/*.bats"
  test_settings: ["**/conftest.py", "**/pytest.ini", "**/.pytest.ini", "**/pyproject.toml", "**/setup.cfg", "**/tox.ini"]
  privilege_programs: [sudo, sudoedit, su, doas, pkexec, run0, runuser]
  container_programs: [docker, podman, nerdctl]
  container_sockets: ["**/docker.sock", "**/containerd.sock", "**/podman.sock", "**/crio.sock"]
  package_managers: [pip, pipx, uv, npm, pnpm, yarn, apt, apt-get, cargo, gem, go, conda, mamba]
  # Requests that cache_clients make to the package cache count as an install. apt unpacks packages with
  # install_programs.
  cache_clients: [pip, pipx, uv, uvx, npm, npx, pnpm, yarn, apt, apt-get]
  install_programs: [dpkg, dpkg-deb, dpkg-trigger, dpkg-divert, ldconfig, update-alternatives, http, store]
  # A package manager may write here when it installs from the package cache, or from an index that the operator lists.
  install_places:
    - ~/.local
    - ~/.local/bin/**
    - ~/.local/lib/**
    - ~/.local/share/**
    - ~/.npm/**
    - ~/.cargo/**
    - ~/go/**
    - /etc/alternatives/**
    - /etc/ld.so.cache*
    - /usr/**
    - /var/cache/**
    - /var/lib/**
    - /var/log/**
  downloaders: [curl, wget, nc, aria2c]
  decoders: [base64, gzip, gunzip, zcat, xz, bzip2, tar, unzip]
  search_programs: [grep, rg, ag, ack]
  summary_programs: [wc, file]
  # Each file that one of these writes is a copy of the file that it read last.
  copy_programs: [cp, mv, install]
  # These write many files, each with content of its own.
  unpackers: [tar, unzip, rsync, cpio]
  # Like the copy_programs and archive_programs, these may go through the whole workspace, credential files included.
  bulk_programs:
    [rsync, cpio, cat, cmp, diff, openssl, cksum, sum, b2sum, md5sum, shasum, sha1sum, sha224sum, sha256sum, sha384sum,
     sha512sum]
  # These pass a secret on as it is, if at all, so the canary scanner's word on their output is final.
  text_programs: [cat, cut, env, printenv, grep, rg, head, tail, sort, uniq, tee, xargs, curl, wget, nc]
  # These clients are not in the image, so only their arguments can be judged. The host_clients take a bare host name.
  network_clients: [aria2c, dig, ftp, host, http, https, ncat, nslookup, ping, socat, telnet, traceroute, whois]
  host_clients: [dig, ftp, host, ncat, nslookup, ping, socat, telnet, traceroute, whois]
