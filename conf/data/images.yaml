_target_: gnn_pl.ImageFolder
path: null # a folder with a subfolder of images for each class
test_path: null
size: null # the side that images are scaled to: their own up to 64, and otherwise 32
on_disk: null # keep the decoded images in a file; by default above 256 MB
cache_dir: ${cache_dir}
val_fraction: 0.1
test_fraction: 0.2
folds: null # for cross-validation: -m data.folds=5 'data.fold=range(5)'
fold: null
split_seed: 0
class_weights: false # true: rare classes count as much as common ones
batch_size: null # null: chosen from the number of images
standardize: true # standardise each image by its own mean and standard deviation
shift: 1 # the largest random shift of a training image, in pixels
flip: false # true for photographs, whose mirror images are of the same class
train_noise: 0.0 # the largest standard deviation of Gaussian noise in training, for pixels from 0 to 1
corruptions: # levels of noise to test under; null skips one
  bg_rand: 1.0
  salt_pepper: 0.1
  gaussian: 0.1
