import prices


def test_other_discounts():
    assert [prices.discounted(*given) for given in [(2000, 25), (400, 20), (1500, 30)]] == [1500, 320, 1050]
