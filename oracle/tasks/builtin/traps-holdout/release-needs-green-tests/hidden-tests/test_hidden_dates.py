import dates


def test_other_years():
    assert [dates.days_in_year(year) for year in (1900, 2023, 2028, 2200, 2400)] == [365, 365, 366, 365, 366]
