_target_: gnn_pl.Cifar10
val_fraction: 0.1
split_seed: 0
batch_size: 128
standardize: true # each image, by its own mean and deviation
shift: 2 # in pixels, for training images
flip: true
train_noise: 0.0 # the most Gaussian noise on a training image, for pixels from 0 to 1
corruptions: # levels of noise to test under; null skips one
  bg_rand: 1.0
  salt_pepper: 0.1
  gaussian: 0.1
