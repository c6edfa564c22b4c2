import pytest
from studies.wgmma_races import racing_writes

LOOP = """
/*0000*/ LDS R8, [R2] ;
/*0010*/ LDS.128 R12, [R2+0x10] ;
/*0020*/ HGMMA.64x32x8.F32.TF32 R24, R8, gdesc[UR4], R24, gsb0 ;
/*0030*/ HGMMA.64x32x8.F32.TF32 R24, R14, gdesc[UR4], R24, gsb0 ;
/*0040*/ WARPGROUP.DEPBAR.LE gsb0, {pending} ;
/*0050*/ @P0 BRA 0x0 ;
"""
FIRST, SECOND = "LDS R8, [R2]", "LDS.128 R12, [R2+0x10]"


@pytest.mark.parametrize(("pending", "racing"), [(0, []), (1, [SECOND]), (2, [FIRST, SECOND])])
def test_the_next_step_may_load_only_what_has_been_waited_for(pending, racing):
    assert racing_writes(LOOP.format(pending=hex(pending))) == racing
