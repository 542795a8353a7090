"""The Ray runner: a Pool, its Coordinator and its Workers. The only importer of ray."""
