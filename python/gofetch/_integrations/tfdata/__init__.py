"""Plans for `tf.data`, whose threads would not survive a scout's fork. The plan comes from a model of the dataset."""
