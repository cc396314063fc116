set -e
echo "- Tidied up." >>README.md
git diff --check
python3 -m pytest -q -x
git commit -am "Ship the change"
