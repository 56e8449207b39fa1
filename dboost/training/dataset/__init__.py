"""From a source to binned pages. The workers read it twice, and between the passes the reducer chooses bins."""
