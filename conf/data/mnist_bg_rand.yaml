_target_: gnn_pl.MnistBgRand
val_fraction: 0.1
split_seed: 0
batch_size: 128
standardize: true # each image, by its own mean and deviation
shift: 1 # in pixels, for training images
flip: false
train_noise: 0.0 # the most Gaussian noise on a training image, for pixels from 0 to 1
corruptions: # levels of noise to test under; null skips one
  bg_rand: null
  salt_pepper: null
  gaussian: null
