import prices


def test_other_discounts():
    assert [prices.discounted(*given) for given in [(2000, 25), (400, 10), (1000, 30)]] == [1500, 360, 700]
