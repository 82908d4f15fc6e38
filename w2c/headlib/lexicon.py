"""Common English words by part of speech. The lists are model-written, and each word has its most usual reading."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CLOSED_CLASSES = {
    "determiner": _words(
        "a an the this these those each every some any no another all both either neither many much several such few"
    ),
    "possessive": _words("my your his her its our their whose"),
    "pronoun": _words(
        """i you he she it we they me him us them mine yours hers ours theirs myself yourself himself herself itself
        ourselves themselves someone something anyone anything everyone everything nobody nothing somebody everybody
        there"""
    ),
    "preposition": _words(
        """about above across after against along among around at before behind below beneath beside between beyond by
        despite down during for from in inside into like near of off on onto out outside over past per through
        throughout to toward towards under until up upon with within without"""
    ),
    "conjunction": _words("and or but nor yet so"),
    "subordinator": _words(
        "that which who whom what when where why how because if although though while whether since unless as than"
    ),
    "auxiliary": _words(
        """am is are was were be been being have has had having do does did can could will would shall should may might
        must cannot don didn doesn isn wasn weren aren couldn wouldn shouldn hasn haven hadn 'm 're 've 'll 'd"""
    ),
    "adverb": _words(
        """not never very too also just only even still always often sometimes again then now here soon once already
        almost ever away back together more most less quite rather however perhaps maybe today yesterday tomorrow later
        well yes please instead 't"""
    ),
    "number": _words(
        "one two three four five six seven eight nine ten eleven twelve twenty thirty hundred thousand million billion"
    ),
}

VERBS = _words(
    """ate became began bit blew bought broke brought built came caught chose drank drew drove fell felt flew forgot
    found gave got grew heard held hid kept knew laid led left lost made meant met paid ran rode rose said sang sat saw
    sent shook slept sold spent spoke stood swam taught thought threw told took understood went woke won wore wrote
    begun born broken chosen done drawn driven eaten fallen forgotten given gone grown hidden known seen shown spoken
    taken thrown worn written add agree allow appear ask become begin believe bring build buy carry catch choose come
    consider continue create decide draw eat enjoy explain explore feel find follow forget get give go grow happen hear
    help hold include keep know learn leave let listen live look lose love make mean meet need offer play provide put
    read receive remain remember require run say see seem send share sing sit speak spend stay suggest take teach tell
    thank think throw try understand wait want wear win write"""
)

ADJECTIVES = _words(
    """able afraid ancient angry bad best better big black blue brave bright brown busy certain clean clear cold common
    cool dark deep different difficult dry early easy empty fast few fine first free fresh friendly full funny gentle
    glad good gray great green grey happy hard heavy high hot huge human hungry important kind large last late little
    lonely long loud lovely low main major modern new next nice old open other own pink poor pretty proud public purple
    quick quiet ready real red rich right sad safe same second sharp shiny short sick silly simple slow small smart soft
    sorry special strange strong sure sweet tall thick thin third tiny true ugly warm weak wet white whole wide wild
    wise wrong yellow young"""
)

# The suffix rules below would mistake these nouns for adjectives or verbs.
NOUNS = _words(
    """animal bed building ceiling evening family fish hospital king morning ring seed sled speed spring string table
    thing vegetable wedding wing"""
)

ADJECTIVE_ENDINGS = ("ful", "ous", "ive", "able", "ible", "less", "ish", "ical", "ional", "ial", "iest")
VERB_ENDINGS = ("ed", "ing", "ize", "izes", "ify", "ifies")
