_target_: gnn_pl.Digits
val_fraction: 0.1
test_fraction: 0.2
split_seed: 0
batch_size: 64
standardize: true # standardise each image by its own mean and standard deviation
shift: 0 # the largest random shift of a training image, in pixels
flip: false
train_noise: 0.0 # the largest standard deviation of Gaussian noise in training, for pixels from 0 to 1
corruptions: # levels of noise to test under; null skips one
  bg_rand: 1.0
  salt_pepper: 0.1
  gaussian: 0.1
