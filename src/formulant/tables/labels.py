"""Normalization of the labels of a text column to one spelling each."""

from collections import Counter
from collections.abc import Collection, Sequence

from formulant.arrays import Integers
from formulant.formula.evaluation import format_number_label
from formulant.tables.names import fold_text
from formulant.tables.numbers import MISSING_WORDS, PLAIN_NUMBER

# A column with more distinct texts holds identifiers, which no model uses.
_MAX_COMPARED_TEXTS = 100_000
# R writes a missing label as `NA`. In any other letter case it may be sodium.
_R_MISSING_LABEL = "NA"


def is_missing_label(text: str) -> bool:
    return text == _R_MISSING_LABEL or normalize_label(text) in MISSING_WORDS


def choose_spellings(
    texts: Sequence[str], counts: Integers, keep_na: bool = False, keep_digits: bool = False
) -> dict[str, str]:
    """Map each text to the most frequent one that differs from it only in case or typography.

    Texts such as `NA` map to "", the missing label, unless `keep_na` is true. With `keep_digits`,
    codes such as 01234 and 1234 stay distinct.
    """
    if len(texts) > _MAX_COMPARED_TEXTS:
        return {}
    totals: Counter[str] = Counter(dict.fromkeys(texts, 0))
    for text, count in zip(texts, counts.tolist(), strict=True):
        totals[text] += count
    labels_by_key = {"true": "true", "false": "false"}
    spellings = {}
    for text, total in totals.most_common():
        key = normalize_label(text)
        if text == _R_MISSING_LABEL or key in MISSING_WORDS:
            spellings[text] = text if keep_na else ""
            continue
        if keep_digits and PLAIN_NUMBER.fullmatch(text):
            key = text
        label = labels_by_key.setdefault(key, text)
        # Case is significant in genotypes (AA, Aa, aa), which are more frequent than typos.
        is_code = len(text) <= 2 and 4 * total > max(totals[label], 8)
        spellings[text] = text if is_code and key not in ("no", "y", "n") else label
    return spellings


def match_spellings(
    texts: Sequence[str],
    labels: Sequence[str],
    keep_na: bool = False,
    exact_labels: Collection[str] = (),
) -> dict[str, str]:
    """Map each text to the one of `labels` that it is a spelling of, or else to itself.

    Those in `exact_labels` match only verbatim. `keep_na` is as in `choose_spellings`.
    """
    labels_by_key = {normalize_label(label): label for label in labels if label not in exact_labels}
    if labels and labels_by_key.keys() <= {"true", "false"} and not exact_labels:
        labels_by_key["1"] = labels_by_key.get("true", "true")
        labels_by_key["0"] = labels_by_key.get("false", "false")
    known_labels = set(labels)

    def match_spelling(text: str) -> str:
        if text in known_labels:
            return text
        if is_missing_label(text):
            return text if keep_na else ""
        return labels_by_key.get(normalize_label(text), text)

    return {text: match_spelling(text) for text in texts}


def normalize_label(text: str) -> str:
    """Return the key that all spellings of a label have in common.

    Spreadsheets save the label 007 as 7, and people end a word with a full stop.
    """
    if PLAIN_NUMBER.fullmatch(text) and len(text) <= 15 and "e" not in text.lower():
        return format_number_label(float(text))
    word = fold_text(text)
    return word.removesuffix(".") if len(word) > 2 else word
