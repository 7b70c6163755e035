"""The napari front end. Its process never imports torch: jobs run in a worker."""
