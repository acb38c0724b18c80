"""Lets `transformers` load this folder, through the package entropy-window."""

try:
    from compressor.integrations import transformers as _package
except ImportError as problem:
    raise ImportError("this tokenizer needs the package entropy-window") from problem


class EntropyWindowTokenizer(_package.EntropyWindowTokenizer):
    pass
