# Generated spheres, cubes, cylinders and octahedra. For your own clouds, set data.path.
adapter: pointclouds
method: fast-at
train:
  epochs: 12
  batch_size: 32
