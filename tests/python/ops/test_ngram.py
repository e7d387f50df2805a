import numpy as np
from support.cases import Case, each

POOL = {
    "pool_int64s": [2, 3, 0, 1, 2, 2, 0, 1, 0, 3],
    "ngram_counts": [0, 3, 7],
    "ngram_indexes": [5, 0, 1, 2, 3, 4],
    "weights": [0.5, 2.0, 3.0, 4.0, 5.0, 6.0],
    "max_gram_length": 3,
}
TOKENS = np.random.default_rng(0).integers(0, 4, (3, 40))

CASES = [
    Case("TfIdfVectorizer", x, mode=mode, min_gram_length=least, max_skip_count=skip, **POOL)
    for x, mode, least, skip in (
        (TOKENS, "TF", 1, 0),
        (TOKENS, "TFIDF", 2, 3),
        (TOKENS[0, :5].astype(np.int32), "IDF", 1, 9),
    )
]


@each(CASES)
def test_operator(case):
    case.check()
