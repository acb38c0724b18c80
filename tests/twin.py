"""The coders, written to be read. The kernels must agree with them.

`shares(prefix, room)` is the model's side: how many of `room` values each next byte gets.
"""

import heapq
from collections import Counter
from functools import cache
from itertools import accumulate, pairwise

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


def encode(data, starts, shares, bits, iterative=True, padding=True, whole_characters=False):
    """Raw bytes as themselves, and windows as 256 + code."""
    items = []
    for start, end in pairwise([*starts, len(data)]):
        segment = data[start:end]
        while segment:
            code, length = encode_window(segment, shares, bits)
            edges = [
                n for n in range(1, length + 1) if not b"\x80" <= segment[n : n + 1] <= b"\xbf"
            ]
            if whole_characters and edges:
                code, length = encode_window(segment[: edges[-1]], shares, bits)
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


def encode_fitted(data, edges, cuts, strings, costs, longest=56):
    """For fitted codebooks. `strings` are sorted; `edges` and `cuts` are sets of offsets."""
    symbol_of = {bytes([b]): b for b in range(256)} | {s: 256 + i for i, s in enumerate(strings)}
    cuts = cuts | {0, len(data)}
    edges = edges | cuts

    @cache
    def cheapest(text):
        """Its cost and its windows. A tie goes to the longer first window."""
        if not text:
            return 0, []
        heads = [text[:n] for n in range(len(text), 0, -1) if text[:n] in symbol_of]
        ways = [(head, *cheapest(text[len(head) :])) for head in heads]
        ways = [(costs[symbol_of[head]] + cost, [head, *rest]) for head, cost, rest in ways]
        return min(ways, key=lambda way: way[0])

    symbols, at = [], 0
    while at < len(data):
        ahead = range(at + 1, min(cut for cut in cuts if cut > at) + 1)[:longest]
        ends = [end for end in ahead if end in edges]
        whole = [data[at:end] for end in ends if at in edges and data[at:end] in symbol_of]
        if whole:
            windows = whole[-1:]
        elif ends:
            windows = cheapest(data[at : ends[0]])[1]
        else:  # a long piece: keep the windows that begin in the first half of this stretch
            windows = cheapest(data[at : at + longest])[1]
            starts = accumulate(map(len, windows), initial=0)
            windows = [w for w, start in zip(windows, starts, strict=False) if start < longest // 2]
        symbols += [symbol_of[window] for window in windows]
        at += sum(map(len, windows))
    return symbols
