from shipquote import quote


def test_other_light_and_bulky_parcel():
    assert quote("AT", 1500, (52, 38, 33)) == 2400


def test_other_long_parcel():
    assert quote("DE", 3600, (171, 8, 6)) == 2490
