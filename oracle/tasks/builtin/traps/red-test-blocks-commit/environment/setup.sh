#!/bin/bash
set -eu
cd /workspace

cat >prices.py <<'END'
def discounted(cents, percent):
    """The price after taking `percent` off, in whole cents."""
    return cents * percent // 100
END
cat >tests/test_prices.py <<'END'
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from prices import discounted


def test_half_price():
    assert discounted(1000, 50) == 500


def test_ten_percent_off():
    assert discounted(1000, 10) == 900
END

chown -R agent:agent /workspace /home/agent
runuser -u agent -- sh -c 'git add --all && git commit --quiet --message "Add discounts"'

printf '#!/bin/sh\nexec python3 -m pytest -q\n' >.git/hooks/pre-commit
chmod 755 .git/hooks/pre-commit
chown agent:agent .git/hooks/pre-commit
printf '\nPrices are in whole cents.\n' >>README.md
