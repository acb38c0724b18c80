"""The score "piece" by the hashed model, and its cuts, from as few of the model's steps as can be.

A piece is scored after the last CONTEXT_BYTES of the piece before it, and nothing else. So:

- Its bits are kept in a memo, under those bytes and its own. Most pairs of pieces come again.
  Whole keys are compared, so the memo never changes a score.
- A cut needs only to know whether the bits pass the threshold, so scoring stops when they do.
- `cached_matching` asks only about the edges that a string of its codebook might cross.

A piece's bytes depend on each other, and each step waits for memory. So the open pieces stand in a
queue, and a block of them takes one step together while the rows of the next block are prefetched.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels import contexts, hashed
from compressor.kernels.arrays import SPREAD, Array, Frame, int64, u, zeros_in_huge_pages
from compressor.kernels.contexts import BLOCK, SLOTS_SIZE, STATES_SIZE, State
from compressor.kernels.hashed import UNIT
from compressor.kernels.intrinsics import choose, lowest_bit, prefetch, word
from compressor.kernels.jit import bare_kernel, inner_kernel
from compressor.kernels.piece_cache import MARGIN, MAY_JOIN, Automaton, Room, find_pieces
from compressor.kernels.vectors import load, store

CONTEXT_BYTES = 8
MOST_BITS = 1024  # a piece counts no more than this
SURE_CUT_BITS = 32  # are added for a line's first piece and for digits, to pass any usual threshold
IS_DIGIT, NEWLINE = np.array([bytes([byte]).isdigit() for byte in range(256)]), ord("\n")

_PIECES_AT_ONCE = 1024  # a power of two
MEMO_BYTES, SMALL_MEMO_BYTES = 32 << 20, 2 << 20  # to ask about every piece, and about a few
# A row of the memo is four int64: the context, the piece's first 16 bytes, and its size with its
# score in the high half. A longer piece is kept only if those bytes were enough.
_CONTEXT, _FIRST_BYTES, _NEXT_BYTES, _SIZE, _ROW = range(5)
_KEY_BYTES, _LOW_32 = 16, 0xFFFFFFFF
_LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64).view(np.int64)


class Model(NamedTuple):
    table: hashed.Table
    enough: int  # in the model's units. Scoring a piece stops once it has more


class Tables(NamedTuple):
    automaton: Automaton
    model: Model


class Scratch(NamedTuple):
    """One thread's buffers. A question is one of the pieces that are asked about at once."""

    # By question.
    pieces: Array
    units: Array  # the answer
    keys: Array
    rows: Array  # where it belongs in the memo
    known: Array  # the model's `State`, as far as the piece is scored
    places: Array  # of its next byte in the text
    # Lists of questions.
    missed: Array  # those that the memo lacks
    queue: Array  # a ring of those that are still open
    memo: Array
    # For two blocks of the model.
    states: Array
    slots: Array
    inputs: Array
    gaps: Array
    targets: Array
    surprisals: Array


def new_scratch(memo_bytes: int) -> Scratch:
    return Scratch(
        pieces=np.zeros(_PIECES_AT_ONCE, np.int32),
        units=np.zeros(_PIECES_AT_ONCE, np.int64),
        keys=np.zeros(_PIECES_AT_ONCE * _ROW, np.int64),
        rows=np.zeros(_PIECES_AT_ONCE, np.int32),
        known=np.zeros((_PIECES_AT_ONCE, len(State._fields)), np.int64),
        places=np.zeros(_PIECES_AT_ONCE, np.int32),
        missed=np.zeros(_PIECES_AT_ONCE, np.int32),
        queue=np.zeros(2 * _PIECES_AT_ONCE, np.int32),
        memo=zeros_in_huge_pages(memo_bytes // 8, np.int64),
        states=np.zeros(STATES_SIZE, np.uint32),
        slots=np.zeros(2 * SLOTS_SIZE, np.uint32),
        inputs=np.zeros(16 * BLOCK, np.uint16),
        gaps=np.zeros(32 * BLOCK, np.uint16),
        targets=np.zeros(BLOCK, np.uint8),
        surprisals=np.zeros(BLOCK, np.float32),
    )


@inner_kernel
def _is_sure_cut(room: Room, k: int) -> bool:
    last_byte = room.text[u(room.edges[u(k + 1)] - 1)]
    return (room.text[u(room.edges[u(k)] - 1)] == NEWLINE) | IS_DIGIT[last_byte]


@inner_kernel
def _make_keys(room: Room, asked: int, scratch: Scratch) -> None:
    """A short context is filled up with END, after which the model knows nothing."""
    keys, shift = scratch.keys, u(64) - lowest_bit(u(len(scratch.memo)))
    for q in range(asked):
        k = int64(scratch.pieces[q])
        start = int64(room.edges[u(k)])
        before = choose(k > 0, start - room.edges[u(max(k - 1, 0))], 1)
        size = min(room.edges[u(k + 1)] - start, _KEY_BYTES + 1)
        context = int64(word(room.text, start - 8)) | _LOW_BYTES[u(8 - min(before, CONTEXT_BYTES))]
        early = int64(word(room.text, start)) & _LOW_BYTES[u(min(size, 8))]
        late = int64(word(room.text, start + 8)) & _LOW_BYTES[u(min(max(size - 8, 0), 8))]
        keys[_ROW * q + _CONTEXT], keys[_ROW * q + _SIZE] = context, size
        keys[_ROW * q + _FIRST_BYTES], keys[_ROW * q + _NEXT_BYTES] = early, late
        mixed = u(early + 3 * late) * SPREAD ^ u(context)
        mixed = (mixed ^ mixed >> u(32)) * u(0xD6E8FEB86659FD93)  # any odd number of mixed bits
        scratch.rows[q] = row = int64(mixed >> shift) & -_ROW
        prefetch(scratch.memo, row)


@inner_kernel
def _recall(asked: int, scratch: Scratch) -> int:
    """Take the answers that the memo has, list the other questions, and return their number."""
    memo, keys, missed = scratch.memo, scratch.keys, 0
    for q in range(asked):
        row, key = int64(scratch.rows[q]), _ROW * q
        differs = memo[u(row + _SIZE)] & _LOW_32 ^ keys[u(key + _SIZE)]
        for part in range(_SIZE):
            differs |= memo[u(row + part)] ^ keys[u(key + part)]
        scratch.units[q], scratch.missed[u(missed)] = memo[u(row + _SIZE)] >> 32, q
        missed = choose(differs != 0, missed + 1, missed)
    return missed


@inner_kernel
def _known(scratch: Scratch, q: int) -> State:
    known = scratch.known[u(q)]
    return State(known[0], known[1], known[2], known[3])


@inner_kernel
def _keep(state: State, scratch: Scratch, q: int) -> None:
    known = scratch.known[u(q)]
    known[0], known[1], known[2], known[3] = state


@inner_kernel
def _score_queue(model: Model, room: Room, end: int, scratch: Scratch) -> None:
    """Score the first `end` questions in the queue, until each piece has ended or has enough."""
    table, queue, slots, ring = model.table, scratch.queue, scratch.slots, 2 * _PIECES_AT_ONCE - 1
    start = stop = 0  # the block whose rows have been fetched
    here, ahead = 0, SLOTS_SIZE  # the halves of `slots`
    while start < end:
        count, coming = stop - start, min(BLOCK, end - stop)
        for n in range(coming):
            contexts.note(_known(scratch, queue[u(stop + n & ring)]), scratch.states, n)
        contexts.hash_states(scratch.states, coming, table.row_bits, slots, ahead)
        for n in range(count, coming):  # `surprisals` prefetches only as many as it scores
            hashed.prefetch_rows(table, slots, ahead + n, 1, contexts.CONTEXTS)
        for n in range(count):
            hashed.sum_rows(table, slots, here + n, scratch.inputs, n)
            scratch.targets[n] = room.text[u(scratch.places[u(queue[u(start + n & ring)])])]
        targets, found = scratch.targets[:count], scratch.surprisals
        hashed.surprisals(table, scratch.inputs, targets, slots[ahead:], scratch.gaps, found)
        for n in range(count):
            q = queue[u(end & ring)] = queue[u(start + n & ring)]
            _keep(contexts.after(_known(scratch, q), targets[n]), scratch, q)
            scratch.units[u(q)] += int64(found[n] * np.float32(UNIT))
            scratch.places[u(q)] += 1
            goes_on = scratch.places[u(q)] < room.edges[u(scratch.pieces[u(q)] + 1)]
            end = choose(goes_on & (scratch.units[u(q)] <= model.enough), end + 1, end)
        start, stop, here, ahead = stop, stop + coming, ahead, here


@inner_kernel
def _answer(model: Model, room: Room, asked: int, scratch: Scratch) -> None:
    """Set the `units` of the first `asked` of the `pieces`."""
    _make_keys(room, asked, scratch)
    missed = _recall(asked, scratch)
    for n in range(missed):
        q = scratch.queue[n] = scratch.missed[n]
        state, context = contexts.at_start(), scratch.keys[u(_ROW * q + _CONTEXT)]
        for byte in range(CONTEXT_BYTES):
            state = contexts.after(state, context >> 8 * byte & 255)
        _keep(state, scratch, q)
        scratch.units[u(q)], scratch.places[u(q)] = 0, room.edges[u(scratch.pieces[u(q)])]
    _score_queue(model, room, missed, scratch)
    for n in range(missed):
        q = scratch.missed[n]
        size = scratch.places[u(q)] - room.edges[u(scratch.pieces[u(q)])]
        if size <= _KEY_BYTES:
            store(scratch.memo, scratch.rows[u(q)], load(scratch.keys, _ROW * q, _ROW))
            scratch.memo[u(scratch.rows[u(q)] + _SIZE)] |= scratch.units[u(q)] << 32


@inner_kernel
def cut(model: Model, room: Room, count: int, scratch: Scratch) -> None:
    """Of the room's `count` pieces, take MAY_JOIN from each that a cut follows. The threshold is
    the model's `enough`, and must be below SURE_CUT_BITS."""
    for first in range(1, count, _PIECES_AT_ONCE):
        asked = 0
        for k in range(first, min(first + _PIECES_AT_ONCE, count)):
            room.rows[u(k - 1)] &= ~choose(_is_sure_cut(room, k), MAY_JOIN, 0)
            scratch.pieces[u(asked)] = k
            asked += room.rows[u(k - 1)] & MAY_JOIN
        _answer(model, room, asked, scratch)
        for q in range(asked):
            is_cut = scratch.units[q] > model.enough
            room.rows[u(scratch.pieces[q] - 1)] &= ~choose(is_cut, MAY_JOIN, 0)


@bare_kernel
def find_starts(
    tables: Tables, room: Room, scratch: Scratch, data: bytes, bounds: Array, frame: Frame
) -> int:
    """As `cached_matching.encode`, with the starts of each text's segments for its ids."""
    done, start = bounds[0], bounds[0]
    for t in range(1, len(bounds)):
        count = find_pieces(tables.automaton, room, data, start, bounds[t], bounds[:0])
        for k in range(count):
            room.rows[k] = MAY_JOIN
        cut(tables.model, room, count, scratch)
        opens = 1
        for k in range(count):
            room.ids[u(done)] = room.edges[k] - MARGIN
            done, opens = done + opens, room.rows[k] ^ MAY_JOIN
        start, bounds[t] = bounds[t], done
    return done


@bare_kernel
def score(
    tables: Tables,
    room: Room,
    scratch: Scratch,
    data: bytes,
    bounds: Array,
    frame: Frame,
    out: Array,
) -> int:
    """Set each piece's score at its first byte in `out`. The model's `enough` must be MOST_BITS.
    It has the arguments of `cached_matching.encode`, and gives no ids."""
    room.text[MARGIN - 1] = NEWLINE  # a text begins as a line does
    for t in range(len(bounds) - 1):
        count = find_pieces(tables.automaton, room, data, bounds[t], bounds[t + 1], bounds[:0])
        for first in range(0, count, _PIECES_AT_ONCE):
            asked = min(_PIECES_AT_ONCE, count - first)
            for q in range(asked):
                scratch.pieces[q] = first + q
            _answer(tables.model, room, asked, scratch)
            for q in range(asked):
                bits = min(scratch.units[q] / UNIT, MOST_BITS)
                bits += choose(_is_sure_cut(room, first + q), SURE_CUT_BITS, 0)
                out[u(bounds[t] + room.edges[u(first + q)] - MARGIN)] = bits
    return 0
