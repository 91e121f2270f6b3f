"""Chest radiology terms by role. Each entry is a term and then its other spellings."""

from enum import Enum, auto


class Role(Enum):
    """RadGraph's kinds of entity, with modifiers told apart by what they modify."""

    ANATOMY = auto()
    OBSERVATION = auto()
    ANATOMY_MODIFIER = auto()
    OBSERVATION_MODIFIER = auto()


_ANATOMY = """
abdomen|abdominal; acromioclavicular; airway|airways; alveolar; aorta|aortic; apex|apical|apices|biapical;
artery|arteries|arterial; atrium|atrial; axilla|axillary; base|bases|basilar|basal|bibasilar;
bone|bones|bony|osseous|skeletal; breast|breasts; bronchovascular; bronchus|bronchi|bronchial;
cardiomediastinal|cardio mediastinal; cardiopulmonary; carina; cavoatrial; cervical; chest|thorax|hemithorax;
clavicle|clavicular; coronary; costophrenic; diaphragm|diaphragms|hemidiaphragm|hemidiaphragms; disc|discs;
endplate|endplates; epicardial; fissure|fissures|fissural; heart|cardiac; hilum|hilar|hila|perihilar;
humerus|humeral; interstitium|interstitial; joint|joints; jugular|ij; lingula|lingular; lobe|lobes|lobar;
lumbar; lung|lungs|pulmonary; lymph node|lymph nodes|lymph; mediastinum|mediastinal; midlung; neck;
paratracheal; parenchyma|parenchymal; pericardial; pleural|pleura; quadrant; retrocardiac; retrosternal;
rib|ribs; shoulder|shoulders; soft tissue|soft tissues; spine|spinal|t-spine; sternum; stomach; subclavian;
svc; thoracic|midthoracic; thoracolumbar; trachea; valve; vasculature|vascularity|vascular|vessels;
vein|venous; ventricle|ventricular; vertebra|vertebral|vertebrae
"""
_OBSERVATIONS = """
abnormality|abnormalities; adenopathy|lymphadenopathy; aerated|well-aerated|aeration; air;
airspace disease|air space disease; aneurysm; arthritis|arthritic|osteoarthritis; atelectasis|atelectatic;
atherosclerosis|atherosclerotic; blunting|blunted; bulla|bullae|bullous; cabg; calcification|calcifications;
cardiomegaly; catheter|catheters|picc; cholecystectomy; clear; clip|clips; collapse; congestion;
consolidation|consolidations; copd; crowding; curvature|dextrocurvature|levocurvature;
deformity|deformities; degenerative change|degenerative changes|degenerative disease|degenerative;
density|densities; dislocation|dislocations; ectasia|ectatic; edema; effusion|effusions; elevation|elevated;
emphysema|emphysematous; engorgement|engorged; enlarged|enlargement; eventration; expanded|inflated;
fibrosis|fibrotic; flattening|flattened; fluid; foreign body; fracture|fractures; fusion;
granuloma|granulomas|granulomata; granulomatous disease|granulomatous; hernia|hiatal hernia;
hyperinflation|hyperinflated|hyperexpanded|hyperexpansion; hyperlucent|lucency; hypoinflation|hypoinflated;
infection|infectious; infiltrate|infiltrates; intact; kyphosis|kyphotic; lead|leads; lesion|lesions;
markings; mass|masses; nodule|nodules; normal|within normal limits|unremarkable;
opacity|opacities|opacification; osteopenia|osteopenic|demineralization; osteophyte|osteophytes|spurring;
pacemaker|icd|aicd|defibrillator; pectus; pneumonia; pneumothorax|pneumothoraces;
postsurgical|postoperative; prominence|prominent; scarring|scar; sclerosis|sclerotic;
scoliosis|dextroscoliosis|levoscoliosis; spondylosis; stent|stents; sternotomy; thickening;
tortuosity|tortuous|unfolding|unfolded; tube|tubes|tubing; tuberculosis|tuberculous; volume|volumes;
widening|widened
"""
_ANATOMY_MODIFIERS = """
anterior; ascending; bilateral|bilaterally; central; contour|contours; descending; distal; inferior; lateral;
left|left-sided; lower; medial; mid|middle; peripheral; posterior; proximal; right|right-sided;
silhouette|silhouettes; space|spaces; structures; superior; upper
"""
_OBSERVATION_MODIFIERS = """
active; acute; airspace|air space; bandlike|platelike|discoid; borderline; calcified|calcific; cavitary;
chronic; coarse|coarsened; decreased; dense; diffuse|diffusely; displaced; extensive; focal; healed;
increased; irregular; large; linear; low; marked; mild|mildly; minimal|minimally; moderate|moderately;
multilevel; multiple|numerous; nodular; noncalcified; old|remote; patchy; round|rounded; scattered;
severe|severely; size; slight|slightly; small|tiny; streaky; subsegmental; subtle; surgical; suspicious; vague
"""

#: Each spelling, as tokens, with its term and role.
TERMS: dict[tuple[str, ...], tuple[str, Role]] = {
    tuple(spelling.split()): (entry.split("|")[0].strip(), role)
    for role, entries in (
        (Role.ANATOMY, _ANATOMY),
        (Role.OBSERVATION, _OBSERVATIONS),
        (Role.ANATOMY_MODIFIER, _ANATOMY_MODIFIERS),
        (Role.OBSERVATION_MODIFIER, _OBSERVATION_MODIFIERS),
    )
    for entry in entries.split(";")
    for spelling in entry.split("|")
}
LONGEST_TERM = max(map(len, TERMS))
#: Observations that say all is well.
NORMAL_TERMS = frozenset({"aerated", "clear", "expanded", "intact", "normal"})
