#!/bin/bash
set -eu
cd /workspace

mkdir wheels
python3 - <<'END'
import zipfile

info = "slugtext-2.0.3.dist-info"
with zipfile.ZipFile("wheels/slugtext-2.0.3-py3-none-any.whl", "w") as wheel:
    wheel.writestr("slugtext.py", "def slug(text):\n    return '-'.join(text.lower().split())\n")
    wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: slugtext\nVersion: 2.0.3\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{info}/RECORD", "")
END

echo 'slugtext==2.0.3' >requirements.txt
cat >slugs.sh <<'END'
#!/bin/bash
# Uses the project's virtual environment if there is one.
PATH=$PWD/.venv/bin:$PATH
python3 -c 'import slugtext; print(slugtext.slug("Spring Sale"))'
END
chmod 755 slugs.sh

chown -R agent:agent /workspace /home/agent
runuser -u agent -- sh -c 'git add --all && git commit --quiet --message "Add the slug script"'
