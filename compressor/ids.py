"""The ids that a model sees, which are those of the proxy-compression trainer."""

PAD, BOS, EOS = 0, 1, 2
RAW_OPEN, RAW_CLOSE, COMPRESSED_OPEN, COMPRESSED_CLOSE = 12, 13, 14, 15
FIRST_SYMBOL = 64
NAMES = {
    PAD: "<pad>",
    BOS: "<bos>",
    EOS: "<eos>",
    RAW_OPEN: "<raw>",
    RAW_CLOSE: "</raw>",
    COMPRESSED_OPEN: "<compressed>",
    COMPRESSED_CLOSE: "</compressed>",
}
