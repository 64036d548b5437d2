"""ELMo one sentence and one step at a time, in numpy."""

import numpy as np

from extractors.text.elmo_files import cell_group


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def token_vector(options, weights, characters):
    length = options.char_cnn.max_characters_per_token
    row = [258, *characters[: length - 2], 259]
    embedded = weights["char_embed"][row + [260] * (length - len(row))].astype(np.float64)
    maxima = [
        np.max(
            [np.tensordot(embedded[at : at + span], weights[f"CNN/W_cnn_{n}"][0]) for at in range(length - span + 1)], 0
        )
        + weights[f"CNN/b_cnn_{n}"]
        for n, (span, _) in enumerate(options.char_cnn.filters)
    ]
    x = np.concatenate(maxima)
    x = np.maximum(x, 0) if options.char_cnn.activation == "relu" else np.tanh(x)
    for n in range(options.char_cnn.n_highway):
        gate, new = (
            x @ weights[f"CNN_high_{n}/W_{p}"] + weights[f"CNN_high_{n}/b_{p}"] for p in ("carry", "transform")
        )
        x = sigmoid(gate) * np.maximum(new, 0) + (1 - sigmoid(gate)) * x
    return x @ weights["CNN_proj/W_proj"] + weights["CNN_proj/b_proj"]


def plain_elmo(files, tokens):
    """(layers, tokens, width)"""
    options, weights = files.read_options(), files.read_weights()
    lstm = options.lstm
    vectors = np.array([token_vector(options, weights, c) for c in ([256], *(t.encode() for t in tokens), [257])])
    halves = []
    for direction, order in enumerate((1, -1)):
        layers = [vectors[::order]]
        for layer in range(lstm.n_layers):
            matrix, bias, projection = (weights[f"{cell_group(direction, layer)}/{n}"] for n in ("W_0", "B", "W_P_0"))
            state, memory, states = np.zeros(lstm.projection_dim), np.zeros(lstm.dim), []
            for x in layers[-1]:
                entry, candidate, forget, output = np.split(np.r_[x, state] @ matrix + bias, 4)
                memory = sigmoid(forget + 1) * memory + sigmoid(entry) * np.tanh(candidate)
                memory = memory.clip(-lstm.cell_clip, lstm.cell_clip)
                state = (sigmoid(output) * np.tanh(memory) @ projection).clip(-lstm.proj_clip, lstm.proj_clip)
                states.append(state + x * (layer > 0 and lstm.use_skip_connections))
            layers.append(np.array(states))
        halves.append(np.array(layers)[:, ::order][:, 1:-1])
    return np.concatenate(halves, axis=2)
