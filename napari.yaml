name: napari-reconmil
display_name: ReconMIL
