"""The hashed model's eight contexts of a byte, and the slot that each hashes to.

They are the last 1, 2, 3, 4, 6 and 8 bytes, the current word, and that with the word before. Here a
word is a run of letters, digits and non-ASCII bytes, with the punctuation after it. All contexts
start afresh at a newline and at END, so they never look beyond the line. Contexts that did
predicted Python better, but their cuts were harder to learn from.

A slot is (row << 8) | tag: the row of the table, and a check on which context owns that row.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import Array, u
from compressor.kernels.jit import inner_kernel, kernel
from compressor.kernels.vectors import Lanes, load, store

CONTEXTS = 8
END = 0xFF  # never in UTF-8. It stands before every text, and after each window in training
BLOCK = 32  # bytes that are hashed together. Two blocks' rows must fit in the L1 cache
WORD_FACTOR, FIRST_FACTOR, SECOND_FACTOR = 0x2F0B4C47, 0x9E3779B1, 0x85EBCA6B
WORD_SALT = 0x68E31DA4  # keeps words apart from runs of bytes
_IS_LETTER = np.array([bytes([b]).isalnum() or 128 <= b < END for b in range(256)])
_RESTARTS = np.isin(np.arange(256), (ord("\n"), END))
# As masks of all ones or all zeros, so that following a byte takes no branch.
_LETTER_MASK, _KEEP_MASK = -_IS_LETTER.astype(np.int64), _RESTARTS.astype(np.int64) - 1
# Where each part of the states lies in a block's buffer.
_RECENT, _OLDER, _WORD, _PREVIOUS = range(0, 4 * BLOCK, BLOCK)
STATES_SIZE, SLOTS_SIZE = 4 * BLOCK, CONTEXTS * BLOCK


class State(NamedTuple):
    """What the model knows of the text so far."""

    history: int  # the last eight bytes, the latest lowest
    word: int  # a hash, of which the low 32 bits count
    previous_word: int
    in_letters: int  # a mask


@inner_kernel
def after(state: State, byte: int) -> State:
    letter, keep = _LETTER_MASK[byte], _KEEP_MASK[byte]
    opens_word = letter & ~state.in_letters
    return State(
        (state.history & keep) << 8 | byte,
        ((state.word & keep & ~opens_word) + byte + 1) * WORD_FACTOR,
        (state.word & opens_word | state.previous_word & ~opens_word) & keep,
        letter,
    )


@inner_kernel
def at_start() -> State:
    return after(State(0, 0, 0, 0), END)


@inner_kernel
def note(state: State, states: Array, position: int) -> None:
    """Put the state at a position of a block's uint32 buffer."""
    states[u(_RECENT + position)], states[u(_OLDER + position)] = state.history, state.history >> 32
    states[u(_WORD + position)], states[u(_PREVIOUS + position)] = state.word, state.previous_word


@inner_kernel
def _mixed(values: Lanes) -> Lanes:
    product = values * FIRST_FACTOR
    return product ^ product >> 15


@inner_kernel
def hash_states(states: Array, count: int, row_bits: int, slots: Array, first: int) -> None:
    """Set slots[first + context * BLOCK + position], for eight positions at a time."""
    shift = 24 - row_bits
    for i in range(0, count, 8):
        recent, older = load(states, _RECENT + i, 8), load(states, _OLDER + i, 8)
        four, word = _mixed(recent), _mixed(load(states, _WORD + i, 8)) + WORD_SALT
        keys = (
            _mixed(recent & 0xFF),
            _mixed(recent & 0xFFFF),
            _mixed(recent & 0xFFFFFF),
            four,
            four + (older & 0xFFFF),
            four + older,
            word,
            word + load(states, _PREVIOUS + i, 8),
        )
        for context in range(CONTEXTS):
            store(slots, first + context * BLOCK + i, keys[context] * SECOND_FACTOR >> shift)


@inner_kernel
def hash_block(
    state: State,
    data: Array,
    start: int,
    count: int,
    row_bits: int,
    states: Array,
    slots: Array,
    first: int,
) -> State:
    """The slots that predict each of data[start:][:count], and the state after those bytes."""
    for i in range(count):
        note(state, states, i)
        state = after(state, data[u(start + i)])
    hash_states(states, count, row_bits, slots, first)
    return state


def new_known() -> Array:
    """A `State` that lasts between calls. The first byte that it follows must be END."""
    return np.zeros(len(State._fields), np.int64)


@kernel
def slots_after(known: Array, data: Array, row_bits: int) -> Array:
    """[bytes, CONTEXTS]: the slots that predict what follows each byte. It moves `known` on."""
    out = np.empty((len(data), CONTEXTS), np.uint32)
    states, slots = np.zeros(STATES_SIZE, np.uint32), np.empty(SLOTS_SIZE, np.uint32)
    state = State(known[0], known[1], known[2], known[3])
    for start in range(0, len(data), BLOCK):
        count = min(BLOCK, len(data) - start)
        for i in range(count):
            state = after(state, data[start + i])
            note(state, states, i)
        hash_states(states, count, row_bits, slots, 0)
        for i in range(count):
            for context in range(CONTEXTS):
                out[start + i, context] = slots[context * BLOCK + i]
    known[0], known[1], known[2], known[3] = state
    return out
