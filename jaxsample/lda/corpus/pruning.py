"""Which words are too rare or too common to keep."""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy import sparse

from jaxsample.core.checks import require_between, require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.matrices import is_filled

# Fewer documents than this say too little about which words are rare or common.
_ENOUGH_DOCUMENTS = 50
_USUAL_MIN_DOCUMENTS = 5
_USUAL_MAX_SHARE = 0.5

_FEW_EMPTIED, _SMALL_SHARE_EMPTIED = 2, 0.1


def within_usual_cut_offs(
    counts: sparse.csr_array, min_documents: int | None, max_share: float | None
) -> Bool[np.ndarray, " words"]:
    """For raw text: within the cut-offs given, and the usual ones for the rest."""
    if is_filled(counts).sum() >= _ENOUGH_DOCUMENTS:
        min_documents = _USUAL_MIN_DOCUMENTS if min_documents is None else min_documents
        max_share = _USUAL_MAX_SHARE if max_share is None else max_share
    return within_cut_offs(counts, min_documents, max_share)


def within_cut_offs(
    counts: sparse.csr_array, min_documents: int | None, max_share: float | None
) -> Bool[np.ndarray, " words"]:
    """Which words are in at least `min_documents`, and at most `max_share`, of the documents."""
    least = 0 if min_documents is None else require_count("min_documents", min_documents, least=1)
    if (most := 1 if max_share is None else require_between("max_share", max_share)) > 1:
        raise ArgumentError(f"max_share is a share of the documents, at most 1, not {max_share}.")
    num_documents = is_filled(counts).sum()
    frequency = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = (frequency >= least) & (frequency <= most * num_documents)
    if len(kept) and not kept.any():
        raise ArgumentError(
            f"The cut-offs leave the corpus empty: none of its {len(kept):,} words is in at least "
            f"{max(least, 1)} and at most {most:.0%} of its {num_documents:,} documents. "
            "Lower min_documents or raise max_share."
        )
    return kept


def report_emptied(
    had_words: Bool[np.ndarray, " documents"], counts: sparse.csr_array, ids: pd.Index
) -> None:
    """A few documents of nothing but stop words are usual. Many mean that the rules do not fit."""
    emptied = np.flatnonzero(had_words & ~is_filled(counts))
    if len(emptied) > max(_FEW_EMPTIED, _SMALL_SHARE_EMPTIED * had_words.sum()):
        warnings.warn(
            f"No word is left of {len(emptied):,} of the {len(ids):,} documents, such as "
            f"{ids[emptied].tolist()[0]!r:.60}, so they play no part in a fit. To keep more, lower "
            "min_documents or min_length, raise max_share, or change the stop words or tokenizer.",
            stacklevel=3,
        )
