# STUB
from cropctl.core.vocabulary import around_split_word as around_split_word
from cropctl.core.vocabulary import is_split_word as is_split_word
from cropctl.core.vocabulary import split_in as split_in
from cropctl.core.vocabulary import split_name as split_name
