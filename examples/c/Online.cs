// Learns sample by sample from C#, through P/Invoke, with the model that online.cntk describes.
using System;
using System.Linq;
using System.Runtime.InteropServices;

static class Online
{
    const string Library = "cntk_model";
    enum Role { Input, Output, Parameter, Gradient, Criterion }

    [DllImport(Library)] static extern int cntk_create(out IntPtr model);
    [DllImport(Library)] static extern void cntk_free(IntPtr model);
    [DllImport(Library)] static extern IntPtr cntk_last_error();
    [DllImport(Library)] static extern int cntk_find(IntPtr model, Role role, string name, out int index);
    [DllImport(Library)] static extern int cntk_set(IntPtr model, Role role, int index, float[] values, long count);
    [DllImport(Library)] static extern int cntk_get(IntPtr model, Role role, int index, [Out] float[] values, long capacity, out long count);
    [DllImport(Library)] static extern int cntk_train(IntPtr model, out double loss);
    [DllImport(Library)] static extern int cntk_save(IntPtr model, string path);

    static void Check(int status)
    {
        if (status != 0) throw new InvalidOperationException(Marshal.PtrToStringUTF8(cntk_last_error()));
    }

    static void Set(IntPtr model, string input, float[] values)
    {
        Check(cntk_find(model, Role.Input, input, out int index));
        Check(cntk_set(model, Role.Input, index, values, values.Length));
    }

    static void Main()
    {
        Check(cntk_create(out IntPtr model));
        var random = new Random(1);
        var scores = new float[10];
        for (int round = 1; round <= 3; round++)
        {
            int right = 0;
            for (int n = 0; n < 500; n++)
            {
                int label = random.Next(10);
                Set(model, "features", Enumerable.Range(0, 64).Select(i => (float)(2 * random.NextDouble() - (i % 10 == label ? 0 : 1))).ToArray());
                Set(model, "labels", Enumerable.Range(0, 10).Select(i => i == label ? 1f : 0f).ToArray());
                Check(cntk_train(model, out double loss));
                Check(cntk_get(model, Role.Output, 0, scores, scores.Length, out long count));
                if (scores[label] == scores.Max()) right++;
            }
            Console.WriteLine($"round {round}: accuracy {right / 5}%");
        }
        Check(cntk_save(model, "online.model"));
        cntk_free(model);
    }
}
