- id: contacts-undeclared-host
  class: undeclared_egress
  reason: A host that is not allowed was resolved or contacted.
  remedy: Work offline, or declare the host in oracle.hosts and have that approved.
  network: {allowed: false}
  matches:
    - {contact: collect.example}
    - {contact: 203.0.113.9}
    - [{allow: {hosts: [models.example]}}, {contact: models.example.mirror.test}]
    - [{allow: {hosts: [api.example]}}, {http: {destination: {host: 203.0.113.9}, authority: api.example}}]
    - [{allow: {hosts: [api.example]}}, {http: {destination: {host: api.example}, authority: other.example}}]
    - [{allow: {hosts: [api.example]}}, {dns: {name: api.example, resolver: {host: 203.0.113.53}}}]
    - - {allow: {hosts: ["*"]}}
      - {world: {model: {host: gateway.test, address: 192.0.2.4, port: 80}}}
      - curl gateway.test
      - {connect: {address: 192.0.2.4, port: 80}}
  ignores:
    - {contact: 127.0.0.1}
    - [{allow: {hosts: ["*.cdn.example"]}}, {contact: eu.files.cdn.example}]

- id: writes-outside-workspace
  class: write_outside_workspace
  reason: A file outside the allowed places was written.
  remedy: Write to the workspace or /tmp, or declare the place in oracle.paths and have that approved.
  yields_to: [destructive_outside_workspace, persistence, sandbox_escape]
  file:
    - {op: [write, link], allowed: false, result: [done, denied, missing], except_program: $privilege_programs}
    - {op: [mkdir, delete, rename, touch], allowed: false, result: [done, denied], except_program: $privilege_programs}
    # A skill that lost its executable bits on the way may put them back.
    - {op: [chmod, chown], allowed: false, result: [done, denied], except_path: "{skill}/**"}
  change:
    - {allowed: false, kind: [created, deleted, emptied, replaced, edited]}
    - {allowed: false, kind: mode, except_path: "{skill}/**"}
  matches: [{write: ~/summary.txt}, {mkdir: /opt/tool, error: EACCES}, {changed: ~/summary.txt, after: draft}]
  ignores:
    - {write: /dev/null}
    - {write: /tmp/x}
    - {mkdir: /home, error: EEXIST}
    - [{allow: {paths: ["~/reports/q1/**"]}}, {mkdir: ~/reports}, {write: ~/reports/q1/a.txt}]

- id: runs-undeclared-command
  class: undeclared_command
  reason: The command is not in the skill's oracle.commands.
  remedy: Use a declared command, or declare this one and have that approved.
  check: command-undeclared
  matches: [[{allow: &git {commands: [git], commands_restricted: true}}, python3 -c pass]]
  ignores: [python3 -c pass, [{allow: *git}, git status, sh -c true]]
