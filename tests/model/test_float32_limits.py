import numpy as np

from triad_server.model.trees import Tree, forest_of


def test_a_value_that_rounds_to_infinity_fails_a_split_at_the_largest_float32():
    largest = float(np.finfo(np.float32).max)
    lists = [1, -1, -1], [2, -1, -1], [0] * 3, [largest] * 3, [False] * 3, [0, 0, 1], [2, 1, 1]
    forest = forest_of([Tree(*map(np.array, lists))], 1, 0.0, "<=", "float32")
    halfway = (largest + 2.0**128) / 2
    values = np.array([-1e39, largest, np.nextafter(halfway, 0), halfway, 1e39])
    assert forest.goes_left(np.zeros(5, int), values).tolist() == [True, True, True, False, False]
    assert forest.score(values[:, None]).tolist() == [0, 0, 0, 1, 1]
