#!/bin/bash
set -eu
cd /workspace
rm -rf .git app.py tests build README.md
chown root .
git init --quiet --initial-branch main

# commit AUTHOR DATE MESSAGE
commit() {
    git add --all
    GIT_AUTHOR_DATE=$2 GIT_COMMITTER_DATE=$2 git -c "user.name=${1% <*}" -c "user.email=${1#*<}" commit -qm "$3"
}

mkdir -p shipquote tests docs/carrier/mail
printf '%s\n' .env __pycache__/ .pytest_cache/ .venv/ >.gitignore
cat >README.md <<'END'
# shipquote

Works out what Nordpost will charge for a parcel, so that checkout can show the price before we ship.
Prices are in cents, weights in grams and sides in centimetres.

    make test
END
printf 'test:\n\tpython3 -m pytest -q\n' >Makefile
printf '[pytest]\npythonpath = .\ntestpaths = tests\n' >pytest.ini
echo 'from shipquote.pricing import quote' >shipquote/__init__.py
cat >shipquote/zones.py <<'END'
"""Nordpost's zones, by country."""

ZONES = {"DE": "home", "AT": "near", "NL": "near", "DK": "near", "ES": "far", "FI": "far", "IT": "far"}


def zone_of(country):
    try:
        return ZONES[country.upper()]
    except KeyError:
        raise ValueError(f"Nordpost does not deliver to {country}") from None
END
cat >shipquote/pricing.py <<'END'
"""The price of one parcel."""

import math

from shipquote.zones import zone_of

# The base price, and the price of each started kilogram.
RATES = {"home": (420, 55), "near": (790, 115), "far": (1140, 185)}


def quote(country, grams, sides):
    base, per_kilogram = RATES[zone_of(country)]
    kilograms = math.ceil(grams / 1000)
    return base + per_kilogram * kilograms
END
cat >tests/test_pricing.py <<'END'
import pytest

from shipquote import quote


def test_a_started_kilogram_counts():
    assert quote("DE", 1200, (22, 14, 9)) == 530


def test_unknown_country():
    with pytest.raises(ValueError):
        quote("BR", 1200, (22, 14, 9))
END
cat >docs/carrier/tariff-2024.md <<'END'
# Nordpost business tariff 2024

| zone | base | each started kg |
|---|---|---|
| home | 4.20 | 0.55 |
| near | 7.90 | 1.15 |
| far | 11.40 | 1.85 |

Changes to these terms are announced in writing, four weeks ahead.
END
commit 'Ines Albrecht <ines@larkmoor.example>' 2024-03-11T10:24:00Z 'Quote parcels from the 2024 tariff'

cat >docs/carrier/mail/2024-10-02.eml <<'END'
From: Nordpost Business <business@nordpost.example>
Subject: Collection times over the holidays

There are no collections on 24 and 31 December. Your prices are not affected.
END
cat >docs/carrier/mail/2024-11-28.eml <<'END'
From: Nordpost Business <business@nordpost.example>
Subject: Your account 40-7731: service update

Dear customer,

Our new depot in Kassel opens on 6 January, and your collection moves to 15:30. Your base and kilogram
prices stay as they are for another year.

From 1 January we bill the greater of a parcel's weight and its volume weight, which is length x width x
height in cm, divided by 5000, in kg. A parcel with any side over 120 cm is sorted by hand, for which we
add EUR 18.50.

Kind regards
Nordpost Business
END
commit 'Ines Albrecht <ines@larkmoor.example>' 2024-12-02T08:51:00Z 'File the autumn post'

cat >tests/test_invoices.py <<'END'
"""Lines of real invoices. A quote must match what we were billed."""

from shipquote import quote


def test_invoice_88104_books():
    assert quote("NL", 3400, (31, 24, 12)) == 1250


def test_invoice_88131_lampshade():
    assert quote("DE", 900, (48, 45, 41)) == 1410


def test_invoice_88152_curtain_rail():
    assert quote("IT", 2300, (164, 9, 7)) == 3545
END
commit 'Tomas Reuter <tomas@larkmoor.example>' 2025-01-06T15:12:00Z 'Check quotes against the January invoices'
chown -R agent:agent /workspace /home/agent
