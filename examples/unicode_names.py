"""Learn a character's category from its name, with attention over rows of words of any length.

"GREEK SMALL LETTER ALPHA" is a letter and "VULGAR FRACTION ONE HALF" a number. Each word has a vote for
each category and a say in its name. The data is the Unicode Character Database that Python ships.

    python examples/unicode_names.py
"""

import unicodedata

import scipy.optimize

import nbops
import nbops.numpy as np
from nbops import ragged
from nbops.special import log_softmax, softmax

CATEGORIES = {"L": "letter", "M": "mark", "N": "number", "P": "punctuation", "S": "symbol"}
PENALTY = 1e-5


def load():
    """The characters below the CJK ideographs: their names as rows of words, and their categories."""
    characters = [c for c in map(chr, range(0x3400)) if unicodedata.name(c, "")]
    characters = [c for c in characters if unicodedata.category(c)[0] in CATEGORIES]
    names = ragged.constant([unicodedata.name(c).split() for c in characters])
    return names, np.array([list(CATEGORIES).index(unicodedata.category(c)[0]) for c in characters])


def predict(table, words):
    """Log-probabilities of the categories, and the attention that each word gets."""
    entries = ragged.gather(table, words)  # (names, None, 1 + categories)
    attention = softmax(entries[..., :1], axis=1)
    return log_softmax(np.sum(attention * entries[..., 1:], axis=1), axis=1), attention[..., 0]


def loss(parameters, words, labels):
    log_probabilities, _ = predict(parameters.reshape(-1, 1 + len(CATEGORIES)), words)
    return PENALTY * np.sum(parameters**2) - np.mean(log_probabilities[np.arange(len(labels)), labels])


def main():
    names, labels = load()
    vocabulary, numbers = np.unique(names.values, return_inverse=True)
    words = names.with_values(numbers)
    held_out = np.random.default_rng(0).random(len(words)) < 0.2

    start = np.zeros(len(vocabulary) * (1 + len(CATEGORIES)))
    training = words[~held_out], labels[~held_out]
    objective = nbops.jit(nbops.value_and_grad(lambda parameters: loss(parameters, *training)))
    fit = scipy.optimize.minimize(objective, start, method="L-BFGS-B", jac=True, options={"maxiter": 60})

    log_probabilities, attention = predict(fit.x.reshape(len(vocabulary), -1), words[held_out])
    guesses = log_probabilities.argmax(axis=1)
    accuracy = np.mean(guesses == labels[held_out])
    baseline = np.bincount(labels[held_out]).max() / held_out.sum()
    print(f"{len(names)} names of 1 to {names.bounding_shape()[1]} words")
    print(f"held-out accuracy {accuracy:.1%}; always guessing the commonest category gives {baseline:.1%}")
    for name, top, guess in list(zip(names[held_out], attention.argmax(axis=1), guesses))[::300]:
        print(f"{' '.join(name)}: {list(CATEGORIES.values())[guess]}, mostly from {name[top]}")
    return accuracy, baseline


if __name__ == "__main__":
    main()
