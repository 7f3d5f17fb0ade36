"""CTC decoding."""

from speechkit.search.ctc.search import CTCSearch

__all__ = ["CTCSearch"]
