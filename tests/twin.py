"""The coder, written to be read. The kernels must agree with it.

`shares(prefix, room)` is the model's side: how many of `room` values each next byte gets.
"""

import heapq
from collections import Counter
from itertools import pairwise

LONGEST = 64


def encode_window(segment, shares, bits):
    """The code of the segment's first window, and its length; None if the first byte is raw."""
    low, room, length = 0, min(2**bits, 2**64 - 1), 0
    code = None
    while length < min(len(segment), LONGEST) and room:
        widths, byte = shares(segment[:length], room), segment[length]
        if not widths[byte]:
            break
        code = low + sum(widths[:byte])
        low, room, length = code + 1, widths[byte] - 1, length + 1  # `code` means "ends here"
    return code, max(length, 1)


def decode_window(code, shares, bits):
    low, room, window = 0, min(2**bits, 2**64 - 1), b""
    while True:
        widths, byte = shares(window, room), 0
        while code >= low + widths[byte]:
            low, byte = low + widths[byte], byte + 1
        window += bytes([byte])
        if code == low:
            return window
        low, room = low + 1, widths[byte] - 1


def encode(data, starts, shares, bits, iterative=True, padding=True):
    """Raw bytes as themselves, and windows as 256 + code."""
    items = []
    for start, end in pairwise([*starts, len(data)]):
        segment = data[start:end]
        while segment:
            code, length = encode_window(segment, shares, bits)
            raw = code is None or (not padding and length <= (bits + 7) // 8)
            items += segment[:length] if raw else [256 + code]
            segment = segment[length:]
            if not iterative:
                items, segment = [*items, *segment], b""
    return items


def likeliest(surprisals, count):
    """The `count` likeliest strings, given each next byte's surprisal after a prefix."""
    heap, found = [(cost, bytes([b])) for b, cost in enumerate(surprisals(b""))], []
    heapq.heapify(heap)
    while len(found) < count:
        cost, string = heapq.heappop(heap)
        found.append(string)
        for byte, more in enumerate(surprisals(string) if len(string) < LONGEST else ()):
            heapq.heappush(heap, (cost + more, string + bytes([byte])))
    return found


def subtree_shares(strings):
    """Up to 20 bits: a prefix is as wide as the number of coded strings that start with it."""
    sizes = Counter(string[:n] for string in strings for n in range(1, len(string) + 1))
    return lambda prefix, room: [sizes[prefix + bytes([byte])] for byte in range(256)]


def remainder_shares(frequencies):
    """Above 20 bits: in proportion to integer frequencies, by largest remainder."""

    def shares(prefix, room):
        counts = frequencies(prefix)
        total = sum(counts)
        widths = [room * count // total for count in counts]
        for byte in sorted(range(256), key=lambda b: -(room * counts[b] % total))[
            : room - sum(widths)
        ]:
            widths[byte] += 1
        return widths

    return shares
