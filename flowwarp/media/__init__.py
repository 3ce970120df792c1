"""Reading and writing video, images, noise files and previews."""
