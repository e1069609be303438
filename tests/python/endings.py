"""A model for each kind of last layer, and the classes that it must give for some rows."""

import flatnet
import numpy as np

ROWS = np.array([[-0.2, -1], [0.2, 0.2], [0.7, 0.9]])


def bare(append):
    """A dense layer passes on the first inputs as they are."""
    model = append(flatnet.Builder((1, 1, 2))).build()
    return model.with_weights(np.eye(2)[:, : model.outputs].ravel()[: model.weights.size])


def first(builder, activation="linear"):
    return builder.flatten().dense(1, activation, bias=False)


CASES = [
    (bare(first), "nyy"),
    (bare(lambda b: first(b).flatten()), "nyy"),
    (bare(lambda b: b.global_max_pool()), "nyy"),
    (bare(lambda b: first(b, "sigmoid")), "nyy"),
    (bare(lambda b: first(b, "sigmoid").dropout(0.5)), "nyy"),
    (bare(lambda b: b.activation("sigmoid").global_max_pool()), "nyy"),
    (bare(lambda b: first(b, "tanh")), "nny"),
    (bare(lambda b: first(b, "relu").flatten()), "nny"),
    (bare(lambda b: b.flatten()), "nny"),
    (bare(lambda b: b.flatten().softmax()), "nny"),
    (bare(lambda b: b.flatten().log_softmax()), "nny"),
    (bare(lambda b: b.activation("sigmoid")), "nny"),
]
