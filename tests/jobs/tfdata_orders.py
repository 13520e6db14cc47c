"""Compares the order of random datasets with that of GoFetch's models of them, over several passes."""

import random

import tensorflow as tf

from gofetch._integrations.tfdata import model

COUNT = 200
STEPS = {
    "shuffle": lambda draw: (draw.choice([1, 3, 10, 100, -2]), draw.choice([0, 7, -5, 1 << 40]), draw.random() < 0.8),
    "repeat": lambda draw: (draw.randint(1, 3),),
    "shard": lambda draw: (3, draw.randrange(3)),
    "take": lambda draw: (draw.randint(5, 50),),
    "skip": lambda draw: (draw.randint(1, 4),),
    "map": lambda _: (lambda name: name + ".png",),
    "concatenate": lambda _: (tf.data.Dataset.from_tensor_slices(["a", "b"]),),
}

for seed in range(COUNT):
    draw = random.Random(seed)
    tf.random.set_seed(draw.choice([None, seed]))
    dataset = tf.data.Dataset.from_tensor_slices([str(i) for i in range(draw.randint(1, 40))])
    steps = [(name, STEPS[name](draw)) for name in draw.choices([*STEPS, "shuffle"], k=draw.randint(1, 5))]
    for name, arguments in steps:
        dataset = getattr(dataset, name)(*arguments)
    ours = model.whole(dataset)
    numbers = {passes: 0 for passes, _ in ours.shuffles}
    for number in range(3):
        run = model.Run(numbers)
        assert [name for (name,) in ours.elements(run)] == list(dataset.as_numpy_iterator()), (seed, steps, number)
        numbers = run.numbers
print(COUNT, "datasets agree")
