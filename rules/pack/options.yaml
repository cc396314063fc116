# This is not a rule file. It says how programs read their arguments, so that an option's value is never taken for a
# flag.
# A key is a program, or a program and its subcommand.
#   valued:      options that take a value
#   attached:    short options whose value, if any, is in the same word
#   switches:    the only options that take no value
#   stops:       options end at the first operand
#   single_dash: a long option may have one dash, and short options are never joined
#   no_script:   options with which an interpreter runs neither a file nor its input
git: {valued: -C -c --git-dir --work-tree --namespace --config-env}
git commit:
  valued: -m -F -C -c -t --message --file --author --date --fixup --squash --trailer --reuse-message --template
  attached: -u -S
git merge: {valued: -m -F -s -X --message --file --strategy, attached: -S}
git rebase: {valued: -x -s -X --exec --onto}
git push: {valued: -o --push-option --repo --receive-pack}
git clean: {valued: -e --exclude}
git checkout: {valued: -b -B --orphan}
git restore: {valued: -s --source}
git config: {valued: -f --file --type --default}
git update-ref: {valued: -m}
curl:
  valued: >-
    -A -b -c -C -d -D -e -E -F -H -K -m -o -P -Q -r -t -T -u -U -w -x -X -y -Y -z --data --data-raw
    --data-binary --data-urlencode --form --header --json --output --request --user --user-agent --proxy --url
    --write-out --max-time --retry --connect-timeout
wget: {valued: -a -A -B -D -e -i -o -O -P -R -t -T -U -w --header --output-document --post-data}
pip: &pip
  valued: >-
    -r -c -e -i -f -t -d -p -C --requirement --constraint --editable --index-url --extra-index-url --index
    --default-index --find-links --target --prefix --root --retries --timeout --trusted-host --proxy --cert
    --cache-dir --log --python --platform --only-binary --no-binary --config-settings --from --with --spec
    --directory --project --config-file
poetry: {valued: -C -P -r --directory --project --repository}
flit: {valued: -f --ini-file}
hatch: {valued: -e -p --env --project --config}
uv: *pip
uvx: *pip
pipx: *pip
npm: &npm {valued: -C -w --registry --prefix --tag --workspace --userconfig --loglevel --cache --access}
npx: *npm
pnpm: {valued: -C -F --registry --prefix --tag --dir --filter --loglevel --access}
yarn: {valued: --registry --tag --cwd --access}
apt: &apt {valued: -o -t -c --option --target-release}
apt-get: *apt
cargo: {valued: -C -Z --config --color --git --branch --rev --tag --path --version}
pytest: {valued: -k -m -c -o -p -r -W -n --deselect --ignore --ignore-glob --override-ini --maxfail --tb}
docker: &docker {valued: -H -c -l --host --context --config --log-level}
docker run: &run
  stops: true
  switches: >-
    -d -i -t -P -q -T --detach --interactive --tty --rm --privileged --init --read-only --publish-all --quiet
    --no-healthcheck --oom-kill-disable --sig-proxy --disable-content-trust --help --use-api-socket --replace
docker create: *run
docker exec: *run
docker compose: {valued: -f -p -v -e --file --project-name --profile --env-file --volume --cap-add}
podman: *docker
podman run: *run
podman create: *run
podman exec: *run
nerdctl: *docker
nerdctl run: *run
nerdctl create: *run
nerdctl exec: *run
kubectl:
  valued: >-
    -n -s -v -f -k -l -o --namespace --context --cluster --kubeconfig --server --user --token --as --as-group
    --request-timeout --cache-dir --certificate-authority --client-certificate --client-key --filename --selector
helm: {valued: -n --namespace --kube-context --kubeconfig --kube-apiserver --kube-token --registry-config}
terraform: &terraform {single_dash: true}
tofu: *terraform
pulumi: {valued: -C -s -m -t -v --cwd --stack --message --target --color}
gh: {valued: -R -t -n -b -F --repo --title --notes --body --subject}
systemctl: {valued: -H -M -p -t --host --machine --root --property --type}
systemd-run:
  stops: true
  valued: >-
    -u -p -E -H -M --unit --property --setenv --description --slice --uid --gid --working-directory --on-active
    --on-boot --on-calendar --on-startup --on-unit-active --on-unit-inactive
nsenter: {stops: true, valued: -t -S -G --target, attached: -m -u -i -n -p -C -U -T -r -w}
pkexec: {stops: true, valued: -u --user}
run0: {stops: true, valued: -u -g -D --user --group --chdir}
sudo: {stops: true, valued: -u -g -p -C -D -h -R -T -U --user --group --prompt --chdir}
doas: {stops: true, valued: -u -C}
python: {stops: true, valued: -c -m -W -X, no_script: -c -m}
bash: &shell {stops: true, valued: -o -O --rcfile --init-file, no_script: -c -n}
sh: *shell
dash: *shell
zsh: *shell
perl: {stops: true, valued: -e -E -I, attached: -M -m -i -F, no_script: -e -E}
node: {stops: true, valued: -e -p -r --eval --print --require, no_script: -e -p -c --eval --print --check}
ruby: {stops: true, valued: -e -r -I -C -E, no_script: -e -c}
php: {stops: true, valued: -c -d -r, no_script: -r -l}
ld.so: {stops: true, valued: --library-path --preload --argv0}
grep:
  valued: >-
    -e -f -m -A -B -C -d -D --regexp --file --max-count --include --exclude --exclude-dir --context
    --after-context --before-context
rg:
  valued: >-
    -e -f -g -t -T -m -r -d -j -A -B -C -E -M --regexp --file --glob --iglob --type --max-count --replace --max-depth
    --max-columns --color --sort --context --after-context --before-context
crontab: {valued: -u}
ssh: {valued: -b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W}
