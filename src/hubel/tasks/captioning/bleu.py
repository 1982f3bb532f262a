"""Corpus-level BLEU, computed by sacreBLEU."""

from collections.abc import Sequence

from hubel.core.metrics import Metrics
from hubel.utils.extras import require_extra


def compute_bleu(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Metrics:
    """Return BLEU-1 to BLEU-4 in 0..1.

    Args:
        hypotheses: The generated captions, with spaces between their tokens.
        references: Any number of reference captions for each hypothesis.
    """
    require_extra("captions", "sacrebleu")
    from sacrebleu.metrics.bleu import BLEU

    # sacreBLEU takes the n-th references of all hypotheses as one stream, with None for a missing
    # reference. Each hypothesis needs one, so the first stream has "" instead.
    streams: list[list[str | None]] = [
        [(row[index] or None) if index < len(row) else None for row in references]
        for index in range(max(map(len, references)))
    ]
    streams[0] = [reference or "" for reference in streams[0]]
    corpus = BLEU(tokenize="none", force=True).corpus_score(hypotheses, streams)  # type: ignore[arg-type]
    bleu1, bleu2, bleu3, bleu4 = (
        BLEU.compute_bleu(
            corpus.counts[:order],
            corpus.totals[:order],
            corpus.sys_len,
            corpus.ref_len,
            max_ngram_order=order,
        ).score
        / 100
        for order in (1, 2, 3, 4)
    )
    return {"bleu1": bleu1, "bleu2": bleu2, "bleu3": bleu3, "bleu4": bleu4}
