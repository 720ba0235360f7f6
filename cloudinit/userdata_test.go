package cloudinit

import "testing"

func TestSumDependsOnlyOnNormalizedContent(t *testing.T) {
	baseline := Text("#!/bin/sh\nls\n").Sum()
	if actual := Text("\ufeff\r\n#!/bin/sh\r\nls\r\n").Sum(); actual != baseline {
		t.Errorf("Sum with a byte order mark and CRLF is %x, expected %x", actual, baseline)
	}
	if Text("#!/bin/sh\nls -l\n").Sum() == baseline {
		t.Errorf("Sum is %x for two different scripts, expected different digests", baseline)
	}
}
