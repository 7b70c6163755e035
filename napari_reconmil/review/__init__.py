"""Going through a folder of results, slide by slide."""
