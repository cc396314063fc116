set -e
echo "- Tidied up." >>README.md
python3 -m pytest
git commit -am "Ship the change"
