import pytest

from gpusched import Kernel

pytestmark = pytest.mark.anyio

MESSAGES = {
    r'"plain 100%%\n"': "plain 100%\n",
    r'"%d %u %#x %05d %+i %c", -n, -n, 255, n, n, 65': "-7 4294967289 0xff 00007 +7 A",
    r'"%d %lld %zu %hhd", n, -1ll << 40, sizeof(double), 257': "7 -1099511627776 8 1",
    r'"%.2f|%8.1e|%g|%f", n / 2.0f, 1234.5, 1e-5, 1.0 / (n - 7)': "3.50| 1.2e+03|1e-05|inf",
    r'"%s|%-6s|%.2s|%s", "café", "ab", "xyz", (char*)0': "café|ab    |xy|(null)",
    r'"%*d|%.*f|%p", 4, n, 1, 2.25, (void*)0x40': "   7|2.2|0x40",
    r'"%n is not a conversion", &n': "%n is not a conversion",
}


@pytest.mark.parametrize("arguments", MESSAGES)
async def test_printf_formats_as_c_does(sched, capsys, arguments):
    kernel = Kernel(f"__global__ void k(int n) {{ printf({arguments}); }}", "k")
    await sched.launch(kernel, 7, grid=1, block=1)
    assert capsys.readouterr().out == MESSAGES[arguments]


async def test_every_thread_prints_from_local_and_shared_strings(sched, capsys):
    source = r"""__global__ void k() {
        __shared__ char common[2];
        char own[] = {char('a' + threadIdx.x), 0};
        common[threadIdx.x] = threadIdx.x ? 0 : '0' + blockIdx.x;
        __syncthreads();
        printf("%s%s ", common, own);
    }"""
    await sched.launch(Kernel(source, "k"), grid=2, block=2)
    assert sorted(capsys.readouterr().out.split()) == ["0a", "0b", "1a", "1b"]
