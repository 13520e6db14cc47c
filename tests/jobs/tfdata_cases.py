"""Goes through datasets of `tf.data`, each on a folder of its own, and prints a digest of each one's batches.

Under GoFetch it also writes what the engine counted for each to cases.json.
"""

import hashlib
import itertools
import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from settling import settle, status

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
Dataset = tf.data.Dataset
CASES = {}
seen = []


def case(function):
    CASES[function.__name__] = function


def names(root, suffix="bin"):
    return [f"{root}/{i:05d}.{suffix}" for i in range(len(list(Path(root).glob(f"*.{suffix}"))))]


def checksum(content):
    return tf.strings.to_hash_bucket_fast(content, 1 << 20)


def read(path):
    return checksum(tf.io.read_file(path))


def shuffled(root):
    return Dataset.from_tensor_slices(names(root)).shuffle(50, seed=3)


def keep(batch, step=0):
    seen.append([np.asarray(part).tolist() for part in tf.nest.flatten(batch, expand_composites=True)])
    if step < 3 or step % 6 == 0:
        settle()


def loop(batches, epochs=1):
    for _ in range(epochs):
        for step, batch in enumerate(batches):
            keep(batch, step)


@case
def list_files(root):
    loop(Dataset.list_files(root + "/*.bin").map(read, tf.data.AUTOTUNE).batch(2), epochs=2)


@case
def numpy_iterator(root):
    endless = shuffled(root).repeat().shard(2, 1).map(read).shuffle(4).batch(2)
    loop(itertools.islice(endless.as_numpy_iterator(), 150))


@case
def abandoned_repeats(root):
    loop(shuffled(root).repeat().map(read).batch(2).take(130), epochs=2)


@case
def built_names(root):
    @tf.function
    def pair(number):
        path = tf.strings.join([root, tf.strings.as_string(number, width=5, fill="0") + ".bin"], "/")
        return read(path), read(tf.strings.regex_replace(path, r"\.bin$", ".mask"))

    loop(Dataset.range(96).shuffle(96).map(pair))


@case
def python_reader(root):
    def load(label, path):
        return tf.numpy_function(lambda _, name: Path(name.decode()).read_bytes(), [label, path], tf.string)

    loop(Dataset.zip(Dataset.from_tensors("a label").repeat(), shuffled(root)).map(load).map(checksum).batch(2))


@case
def interleaved_shards(root):
    files = Dataset.list_files(root + "/*.tfrecord")
    loop(files.interleave(tf.data.TFRecordDataset, 2, num_parallel_calls=2).map(checksum).shuffle(3), epochs=2)


@case
def mixed_shards(root):
    halves = [tf.data.TFRecordDataset(random.sample(names(root, "tfrecord")[i::2], 24)) for i in range(2)]
    loop(Dataset.sample_from_datasets(halves, [0.7, 0.3]).map(checksum))


@case
def worker_of_two(root):
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    records = Dataset.list_files(root + "/*.tfrecord").flat_map(tf.data.TFRecordDataset).map(checksum)
    loop(auto_shard_dataset(records, 2, 1), epochs=2)


@case
def cached(root):
    loop(shuffled(root).map(read).cache().repeat(2).batch(2), epochs=2)


@case
def iterator_in_functions(root):
    endless = shuffled(root).repeat().map(read).batch(2)
    given, captured = iter(endless), iter(shuffled(root).repeat().map(read).batch(2))
    step, closure = tf.function(lambda iterator: next(iterator)), tf.function(lambda: captured.get_next())
    loop(step(given) for _ in range(120))
    del given
    loop(closure() for _ in range(120))


@case
def loop_in_function(root):
    dataset = shuffled(root).map(read).batch(2)

    @tf.function
    def epoch():
        total = tf.constant(0, tf.int64)
        for step, batch in dataset.enumerate():
            tf.numpy_function(keep, [batch, step], [])
            total += batch[0]
        return total

    loop(epoch() for _ in range(2))


@case
def pass_that_was_not_seen(root):
    dataset = Dataset.list_files(root + "/*.bin")
    tf.function(lambda given: next(iter(given)))(dataset)
    loop(dataset.map(read).batch(2), epochs=4)


@case
def opens_that_were_not_counted(root):
    """Source code is not data, so its opens pass unseen, as the first few in a new folder do."""
    loop(Dataset.from_tensor_slices([__file__] * 16 + names(root)).map(read).batch(2))


@case
def other_reads_between(root):
    batches = iter(shuffled(root).repeat().map(read).batch(2))
    others = Dataset.from_generator(lambda: names(root)[:8], output_signature=tf.TensorSpec([], tf.string)).map(read)
    for _ in range(3):
        loop(itertools.islice(batches, 60))
        loop(others)


def fit(dataset, **options):
    import keras

    class Pace(keras.callbacks.Callback):
        def on_train_batch_end(self, step, logs):
            keep(logs["loss"], step)

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mae", **options)
    model.fit(dataset, epochs=2, verbose=0, shuffle=False, callbacks=[Pace()])


def examples(root):
    files = Dataset.list_files(root + "/*.bin").shuffle(8)
    return files.map(lambda path: ([read(path) / (1 << 20)], [1.0])).batch(2)


@case
def keras_fit(root):
    fit(examples(root))


@case
def mirrored(root):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    loop(strategy.experimental_distribute_dataset(examples(root)), epochs=2)


def main():
    counts = {}
    for name in sys.argv[2:]:
        random.seed(0)
        tf.random.set_seed(0)
        before = status()
        CASES[name](os.path.join(sys.argv[1], name))
        keep(tf.random.uniform([1]))
        print(name, hashlib.sha256(repr([seen, random.random()]).encode()).hexdigest())
        seen.clear()
        if before:
            settle(anew=True)
            after = status()
            counts[name] = {key: after[key] - before[key] for key in ("opens", "hits", "planned")}
            counts[name]["notes"] = after["notes"][len(before["notes"]) :]
    Path("cases.json").write_text(json.dumps(counts))


if __name__ == "__main__":
    main()
